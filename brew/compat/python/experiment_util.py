"""A training log, in comma-separated columns."""

import abc
import logging
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

__all__ = ["ExternalLogger", "ModelTrainerLog"]


class ExternalLogger(abc.ABC):
    """Another place to which a `ModelTrainerLog` sends its rows."""

    @abc.abstractmethod
    def set_runtime_args(self, runtime_args: dict[str, Any]) -> None:
        """Called once, with the run's settings."""

    @abc.abstractmethod
    def log(self, log_dict: dict[str, Any]) -> None:
        """Called with each row."""


class ModelTrainerLog:
    """Writes `<expname>_<time>.log`: the settings, a header, and a row for each call of `log`."""

    def __init__(
        self,
        expname: str,
        runtime_args: Any,
        external_loggers: Sequence[ExternalLogger] | None = None,
    ) -> None:
        self.experiment_id = f"{expname}_{time.strftime('%Y%m%d_%H%M%S')}"
        self.filename = f"{self.experiment_id}.log"
        self.logstr(f"# {runtime_args}")
        self.headers: list[str] | None = None
        self.start_time = self.last_time = time.time()
        self.last_input_count = 0
        self.external_loggers = list(external_loggers or ())
        for logger in self.external_loggers:
            settings = runtime_args if isinstance(runtime_args, dict) else vars(runtime_args)
            logger.set_runtime_args(
                settings | {"experiment_id": self.experiment_id, "hostname": socket.gethostname()}
            )

    def logstr(self, str: str) -> None:
        """Add a line."""
        with Path(self.filename).open("a", encoding="utf-8") as file:
            print(str, file=file)
        logging.getLogger("experiment_logger").info(str)

    def log(self, input_count: int, batch_count: int, additional_values: Mapping[str, Any]) -> None:
        """Add a row. Both counts are totals since the start."""
        now = time.time()
        seconds, inputs = now - self.last_time, input_count - self.last_input_count
        self.last_time, self.last_input_count = now, input_count
        row = {
            "time_spent": seconds,
            "cumulative_time_spent": now - self.start_time,
            "input_count": inputs,
            "cumulative_input_count": input_count,
            "cumulative_batch_count": batch_count,
            "inputs_per_sec": inputs / seconds if seconds > 0 else 0.0,
            **dict(sorted(additional_values.items())),
        }
        if self.headers is None:
            self.headers = list(row)
            self.logstr(",".join(self.headers))
        self.logstr(",".join(map(str, row.values())))
        for logger in self.external_loggers:
            logger.log(row)
