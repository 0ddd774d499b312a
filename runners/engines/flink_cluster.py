"""The little of Flink's REST interface that Beam's job server does not pass on."""

from typing import Any

import requests

from ...core.errors import RunError


class FlinkCluster:
    def __init__(self, master: str) -> None:
        self.url = (master if "://" in master else f"http://{master}").rstrip("/")

    def version(self) -> str:
        """Such as `2.0`."""
        return ".".join(self._ask("config", "flink-version").split(".")[:2])

    def slots(self) -> list[tuple[int, int]]:
        """How many each task manager has, and how many of them are free."""
        return [(node["slotsNumber"], node["freeSlots"]) for node in self._ask("taskmanagers", "taskmanagers")]

    def job_ids(self, name: str) -> set[str]:
        return {job["jid"] for job in self._ask("jobs/overview", "jobs") if job["name"] == name}

    def page_of(self, job_id: str) -> str:
        return f"{self.url}/#/job/running/{job_id}/overview"

    def cancel(self, job_id: str) -> None:
        self._ask(f"jobs/{job_id}?mode=cancel", method="PATCH")

    def _ask(self, path: str, field: str = "", method: str = "GET") -> Any:
        try:
            response = requests.request(method, f"{self.url}/{path}", timeout=30)
            response.raise_for_status()
            return response.json()[field] if field else None
        except (requests.RequestException, KeyError, TypeError) as error:
            raise RunError(f"no Flink job manager answers at {self.url} ({type(error).__name__})") from error
