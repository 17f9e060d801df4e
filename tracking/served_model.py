"""The pyfunc. MLflow keeps this file with the model, and runs it with the library beside it."""

import threading
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

import protositex

# A signature has no optional parameters, so this default stands for "none given".
FITTED = -1.0


class ServedClassifier(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.classifier = protositex.load(context.artifacts["model"])
        # The server gives each request a thread, and a tokenizer cannot be shared by them.
        self.lock = threading.Lock()

    def predict(
        self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> Any:
        """The records of `predict`, or with `evidence` those of `explain`."""
        # MLflow has filled in the signature's defaults.
        assert params is not None
        for_all = {} if params["threshold"] == FITTED else self._for_all(params["threshold"])
        thresholds = {**for_all, **params["thresholds"]} or None
        versus, top_k = params["versus"] or None, int(params["top_k"]) or None
        try:
            # Where some ids are missing, pandas has turned the others into floats.
            rows = model_input.convert_dtypes().to_dict("records")
            documents = protositex.read_texts(rows)
            with self.lock:
                if params["evidence"] or versus:
                    return self.classifier.explain(documents, thresholds, versus, top_k)
                return self.classifier.predict(documents, thresholds, top_k)
        except protositex.UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _for_all(self, threshold: float) -> dict[str, float]:
        return dict.fromkeys(self.classifier.labels, threshold)


set_model(ServedClassifier())
