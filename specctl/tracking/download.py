"""Runs that only MLflow has: listing them, and fetching one's folder."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from pydantic import ValidationError

from specctl.common import paths
from specctl.common.errors import InputError, ObstacleError
from specctl.common.files import hash_data
from specctl.common.progress import log
from specctl.record.folder import INFO, RunFolder
from specctl.record.run import Listing
from specctl.record.store import LATEST
from specctl.tracking.connection import mlflow_client, store_name
from specctl.tracking.entries import COMPLETE_TAG, ID_TAG, LISTING_TAG, PARENT_TAG, ROLE_TAG
from specctl.tracking.experiments import SERVE_ARTIFACTS, unserved_folder
from specctl.tracking.upload import search

if TYPE_CHECKING:
    from mlflow import MlflowClient

_PARENTS = f"tags.`{ROLE_TAG}` = 'run'"
_RECENT_RUNS = 20


def list_remote(wanted: Callable[[Listing], bool], most: int) -> list[Listing]:
    """Filters are applied here, so that no name ever becomes part of a query."""
    with mlflow_client() as client:
        listings = filter(None, map(_listing, _parents(client)))
        return list(islice(filter(wanted, listings), most))


def run_list_path() -> str:
    """The page of MLflow's web interface that lists the experiments of the latest runs.

    Without `workflowType`, MLflow 3 opens on its pages for traces, which list no runs.
    """
    with mlflow_client() as client:
        runs = islice(_parents(client), _RECENT_RUNS)
        latest = dict.fromkeys(run.info.experiment_id for run in runs)
    query = {"experiments": json.dumps(list(latest)), "workflowType": "machine_learning"}
    return f"/#/compare-experiments/s?{urlencode(query, quote_via=quote)}" if latest else "/"


def fetch(reference: str) -> RunFolder | None:
    """The run's folder, kept in the cache. A trial's MLflow id stands for its run."""
    latest = LATEST.fullmatch(reference)
    if not (latest or re.fullmatch(r"[0-9a-f]{1,32}", reference)):
        return None
    if len(reference) == 32 and (folder := _cached(reference)):
        return folder
    with mlflow_client() as client:
        if latest:
            found = next(islice(_parents(client), int(latest[1] or 0), None), None)
        else:
            found = _by_id(client, reference)
        if found is None:
            return None
        if not found.data.tags.get(COMPLETE_TAG):
            message = f"MLflow has only a part of run {reference}."
            raise ObstacleError(message, "Ask its owner to run `specctl upload`.")
        if cached := _cached(found.info.run_id):
            return cached
        if (files := unserved_folder(found.info.artifact_uri)) and not os.path.isdir(files):  # noqa: PTH112
            raise ObstacleError(
                f"The files of run {reference} are not on the server, but in its owner's {files}.",
                f"Mount that path, or get a copy of the run's folder. {SERVE_ARTIFACTS}",
            )
        return _download(client, found.info.run_id)


def _parents(client: "MlflowClient", condition: str = _PARENTS) -> Iterator[Any]:
    experiments, token = list[str](), None
    while True:
        page = client.search_experiments(page_token=token)
        experiments += [experiment.experiment_id for experiment in page]
        if not (token := page.token):
            return search(client, experiments, condition)


def _by_id(client: "MlflowClient", prefix: str) -> Any:
    from mlflow.exceptions import MlflowException

    if len(prefix) == 32:
        try:
            found = client.get_run(prefix)
        except MlflowException as failure:
            if failure.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        if found.data.tags.get(ROLE_TAG) == "trial":
            return client.get_run(found.data.tags[PARENT_TAG])
        return found if found.data.tags.get(ROLE_TAG) == "run" else None
    matches = list(_parents(client, f"{_PARENTS} and tags.`{ID_TAG}` LIKE '{prefix}%'"))
    matches = matches or [run for run in _parents(client) if run.info.run_id.startswith(prefix)]
    if len(matches) > 1:
        fix = f"Give more of the id: {', '.join(run.info.run_id for run in matches[:5])}."
        raise InputError(f"`{prefix}` matches {len(matches)} runs.", fix)
    return matches[0] if matches else None


def _listing(run: Any) -> Listing | None:
    with suppress(ValidationError):
        listing = Listing.model_validate_json(run.data.tags.get(LISTING_TAG, ""))
        return listing.model_copy(update={"run_id": run.info.run_id})
    return None


def _place(run_id: str) -> Path:
    return paths.cache() / "runs" / hash_data([store_name(), run_id])[:24]


def _cached(run_id: str) -> RunFolder | None:
    folder = RunFolder(_place(run_id))
    # An interrupted run may have gone on since.
    return folder if (folder.path / INFO).is_file() and folder.info().ended else None


def _download(client: "MlflowClient", run_id: str) -> RunFolder:
    log.info("Fetching run %s from MLflow", run_id)
    place = _place(run_id)
    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=place.parent) as staging:
        fetched = RunFolder(Path(staging, "run"))
        fetched.path.mkdir()
        client.download_artifacts(run_id, "", str(fetched.path))
        info = fetched.info()
        info.uploads[store_name()] = run_id
        fetched.save(info)
        shutil.rmtree(place, ignore_errors=True)
        fetched.path.replace(place)
    return RunFolder(place)
