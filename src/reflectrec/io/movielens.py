"""Downloads, verifies and caches the MovieLens data sets by name."""

import os
import sys
from pathlib import Path
from typing import Any

from reflectrec.errors import DataError

BASE_URL = "https://files.grouplens.org/datasets/movielens/"
CHECKSUMS = {
    "ml-100k": "md5:0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "md5:c4d9eecfca2ab87c1945afe126590906",
    "ml-10m": "md5:ce571fd55effeba0271552578f2648bd",
    "ml-20m": "md5:cd245b17a1ae2cc31bb14903e1204af3",
}
_DOWNLOAD_TIMEOUT_SECONDS = 15


def is_dataset_name(source: Any) -> bool:
    """Return whether `source` names a data set. A local path of that name takes precedence."""
    return isinstance(source, str) and source in CHECKSUMS and not Path(source).exists()


def fetch_archive(name: str) -> Path:
    """Return the path of the cached archive. One that fails its checksum is downloaded again."""
    import pooch

    cache_path = os.environ.get("REFLECTREC_CACHE") or pooch.os_cache("reflectrec")
    cache_directory = Path(cache_path).expanduser()
    url, path = f"{BASE_URL}{name}.zip", cache_directory / f"{name}.zip"

    def download_file(*arguments: Any) -> None:
        print(f"Downloading {url}. Its README has the terms of use.", file=sys.stderr)
        pooch.HTTPDownloader(timeout=_DOWNLOAD_TIMEOUT_SECONDS, chunk_size=2**16)(*arguments)

    pooch.get_logger().setLevel("WARNING")
    hint = f"Download {url} elsewhere, and pass that file's path or put it at {path}."
    try:
        pooch.retrieve(url, CHECKSUMS[name], path.name, cache_directory, downloader=download_file)
    except OSError as error:  # includes the exceptions of `requests`
        status = getattr(getattr(error, "response", None), "status_code", None)
        reason = f"the server returned HTTP {status}" if status else "the server cannot be reached"
        if not hasattr(error, "response"):
            reason = f"{cache_directory} is not writable; set REFLECTREC_CACHE to another directory"
        raise DataError(f"Cannot download {name}: {reason}. {hint}") from error
    except ValueError as error:
        raise DataError(
            f"The download of {name} failed its checksum and was discarded. Try again. {hint}"
        ) from error
    return path
