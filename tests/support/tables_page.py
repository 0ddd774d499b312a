"""docs/tables.md, from the declarations of the tables."""

import pyarrow as pa
from google.protobuf import descriptor_pb2

from scenebeam.core.columns import SPLIT
from scenebeam.core.dgp.kinds import CLASS_COLUMNS, KINDS
from scenebeam.core.diff.compare import CHANGES
from scenebeam.core.evaluate.job import TABLES as EVALUATION_TABLES
from scenebeam.core.schema import POOL
from scenebeam.core.tables import catalog
from scenebeam.core.tables.files import label_table
from scenebeam.core.tables.job import FIXED_TABLES
from support.protos import SHIPPED

_INTRO = """\
# Tables

<!-- `make docs` writes this page. -->

`index` and `export` write each table as `OUT/<table>/<split>-*.parquet`. `export` adds `images`, `point_clouds`,
`radar_point_clouds` and `files`, and fills `encoded`. A table's schema is the same in every shard, and nothing is
re-encoded or narrowed.

These are the tables of `--layout tables`; [training shards](training.md) have their own.

- Lengths are metres and angles radians. A pose maps its own frame into its parent's, with a Hamilton quaternion.
- `scenes`, `samples`, `datums`, `calibrations`, `ontologies`, `tracks`, the tables that `--annotations` names, and in
  an export `images` and `point_clouds`, always have a shard. Any other table exists only if it has rows.
- A camera's copy of a 3D box is a row of its own, under that `sensor`. To count objects, add `where counts`.
- A scene that two splits list has rows in both.
- Autolabels go to `autolabel_<key>`, which has the columns of `<key>`, `model` and, for objects, a numeric `score`.
- An annotation number that DGP does not define goes to `annotation_<number>`, as bytes.
- `pairs` is a list of `{key, value}` strings. It is not a Parquet map, which Hugging Face `datasets` cannot load.
"""

_COMMON = (SPLIT, *catalog.DATUM_KEYS, catalog.FILE, catalog.URL, catalog.ENCODED, *CLASS_COLUMNS)

# A message that is not named here goes where the messages that hold it do.
_HOMES = {
    "Scene": "scenes",
    "ParallelDomainSceneMetadata": "scenes",
    "DatasetStatistics": "scenes",
    "Sample": "samples",
    "ParallelDomainSampleMetadata": "samples",
    "Datum": "datums",
    "Image": "datums images",
    "PointCloud": "datums point_clouds",
    "RadarPointCloud": "datums radar_point_clouds",
    "FileDatum": "datums files",
    "SampleCalibration": "calibrations",
    "Ontology": "ontologies",
    "v2.Ontology": "ontologies",
    "v2.FeatureOntology": "agent_features",
    "AgentGroup": "agent_tracks",
    "AgentTracks": "agent_tracks",
    "AgentsSlices": "agent_slices",
    "AgentSnapshot": "agent_slices",
    "SceneMap": "maps",
    "Lane": "map_lanes",
    "Zone": "map_zones",
    "LocalEarthTransform": "map_transforms",
    "KeyPoint3DAnnotations": "key_point_3d",
    "KeyLine3DAnnotations": "key_line_3d",
    "SemanticSegmentation3DAnnotations": "semantic_segmentation_3d",
    "InstanceSegmentation3DAnnotations": "instance_segmentation_3d",
    **{kind.message: kind.key for kind in KINDS.values() if kind.message},
}
_HOMELESS = {
    "SceneDataset SceneFiles Agents AgentFiles": "They list files, and give the column `split`.",
    "DatasetMetadata RemotePath": "They describe the dataset and not a scene.",
    "DatasetArtifacts RemoteArtifact": "They point at files outside the dataset.",
    "Scenes": "No file of a dataset holds it.",
}


def _type(type_):
    if type_ == catalog.PAIRS:
        return "pairs"
    if pa.types.is_list(type_):
        return f"[{_type(type_.value_type)}]"
    if pa.types.is_struct(type_):
        return "{" + ", ".join(f"{field.name}: {_type(field.type)}" for field in type_) + "}"
    return "timestamp" if pa.types.is_timestamp(type_) else str(type_)


def _names(names):
    return ", ".join(f"`{name}`" for name in names)


def _columns(columns):
    """Neighbours that differ only in name share a line."""
    lines = []
    for column in columns:
        if lines and lines[-1][1:] == (column.type, column.doc):
            lines[-1][0].append(column.name)
        else:
            lines.append(([column.name], column.type, column.doc))
    rows = "".join(f"| {_names(names)} | `{_type(type_)}` | {doc} |\n" for names, type_, doc in lines)
    return f"\n| Column | Type | |\n|---|---|---|\n{rows}" if rows else ""


def _section(table, number=""):
    common = [column.name for column in (SPLIT, *table.columns) if column in _COMMON]
    own = _columns(column for column in table.columns if column not in _COMMON)
    return f"\n### `{table.name}`\n\n{table.doc}{number} Common columns: {_names(common)}.\n{own}"


def messages():
    def within(prefix, declared):
        for message in declared:
            if not message.options.map_entry:
                yield f"{prefix}{message.name}"
                yield from within(f"{prefix}{message.name}.", message.nested_type)

    files = descriptor_pb2.FileDescriptorSet.FromString(SHIPPED.read_bytes()).file
    found = (name for file in files for name in within(f"{file.package}.", file.message_type))
    return sorted(name.removeprefix("dgp.proto.") for name in found if name.startswith("dgp.proto."))


def _homes():
    homes = {}

    def settle(message, tables):
        homes.setdefault(message.full_name.removeprefix("dgp.proto."), set()).update(tables)
        for held in filter(None, (field.message_type for field in message.fields)):
            if held.full_name.removeprefix("dgp.proto.") not in _HOMES:
                settle(held, tables)

    for name, tables in _HOMES.items():
        settle(POOL.FindMessageTypeByName(f"dgp.proto.{name}"), tables.split())
    return homes


def _message_rows():
    homes, grouped = _homes(), {}
    reasons = {name: reason for names, reason in _HOMELESS.items() for name in names.split()}
    for name in messages():
        where = f"None. {reasons[name]}" if name in reasons else _names(sorted(homes[name]))
        grouped.setdefault(where, []).append(name)
    return "".join(f"| {_names(names)} | {where} |\n" for where, names in sorted(grouped.items()))


def page():
    labels = (_section(label_table(kind, False), f" Annotation {kind.number}.") for kind in KINDS.values())
    return "".join(
        [
            _INTRO,
            f"\n## Common columns\n{_columns(_COMMON)}",
            "\n## Structure and sensor data\n\nEach section starts with what a row is.\n",
            *map(_section, FIXED_TABLES.values()),
            "\n## Annotations\n",
            *labels,
            "\n## Evaluation\n\n[`evaluate` and `diff`](evaluate.md) write these.\n",
            *map(_section, [*EVALUATION_TABLES, CHANGES]),
            f"\n## Where each DGP message goes\n\n| Messages | Tables |\n|---|---|\n{_message_rows()}",
        ]
    )
