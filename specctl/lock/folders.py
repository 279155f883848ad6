"""Content hashes of local checkpoints."""

from multiprocessing.pool import ThreadPool
from pathlib import Path

from specctl.common import limits, paths
from specctl.common.files import files_under, hash_data, hash_file, read_cached, write_cached
from specctl.common.progress import log

_WORTH_CACHING = 16 * limits.MIB
_FILES_AT_ONCE = 8


def hash_folder(folder: Path) -> str:
    """The same for a copy anywhere. Markdown is left out: a README changes no result."""
    files = [file for file in files_under(folder) if file.suffix != ".md"]
    with ThreadPool(_FILES_AT_ONCE) as pool:  # Its threads are daemons, so Ctrl-C need not wait.
        digests = zip(files, pool.map(hash_content, files, chunksize=1), strict=True)
    return hash_data({str(file.relative_to(folder)): digest for file, digest in digests})


def hash_content(path: Path) -> str:
    """A file's SHA-256. A large file is read again only after it has changed."""
    stat = path.stat()
    if stat.st_size < _WORTH_CACHING:
        return hash_file(path)
    state = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    entry = paths.cache() / "hashes" / hash_data(state)
    if isinstance(known := read_cached(entry), str):
        return known
    if stat.st_size > limits.GIB:
        log.info("Hashing %s (%s)", path, limits.size(stat.st_size))
    digest = hash_file(path)
    write_cached(entry, digest)
    return digest
