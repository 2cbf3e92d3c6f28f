"""Installs conda-forge packages with no conda present. Arguments: PREFIX SPEC..."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(prefix: Path, specs: list[str]) -> None:
    # Beside the prefix, so that files are linked into it and not copied.
    with tempfile.TemporaryDirectory(dir=prefix) as downloads:
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) // 2**20
        print(f"  downloading {len(records)} packages, {megabytes} MiB", file=sys.stderr, flush=True)
        await install(
            records,
            target_prefix=prefix,
            cache_dir=Path(downloads, "packages"),
            show_progress=sys.stderr.isatty(),
        )


asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
# rattler's worker threads can crash an interpreter that is shutting down.
os._exit(0)
