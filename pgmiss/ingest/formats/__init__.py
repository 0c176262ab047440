"""One reader for each file format.

A reader is a module with `batches(path, keys, options)`, which yields at least one `Batch`. `keys`
are the names of columns that the file must have, by which its header row is found, and `options`
are those of `load`. A format that implies options, such as which column is the subject, also has
`defaults(path, options)`. `pgmiss.ingest.sources` lists the readers.

A reader raises InputError for a fault of the file, and catches a library's errors only around the
library's own call, so that a bug of ours is never blamed on the file.
"""

from collections.abc import Mapping

from pgmiss.db.catalog import ColumnRow
from pgmiss.ingest.batch import Options


def stored_variables(options: Options) -> Mapping[str, ColumnRow]:
    """The variables of the dataset that the file is appended to. Empty if it is not appended."""
    return dict(options["stored"]) if options.get("appending") else {}
