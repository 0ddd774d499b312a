"""Masks as a tint on their photograph."""

import numpy as np
from PIL import Image

from ..model.labels import Labels
from ..model.ontology import VOID
from ..model.sample import Frame
from .canvas import Colour
from .colours import class_colours
from .subject import INSTANCE_MASK, SEMANTIC_MASK, Subject

_OPACITY = {SEMANTIC_MASK: 52, INSTANCE_MASK: 44}


def semantic_colours(labels: Labels) -> dict[int, Colour]:
    """Of the raw ids in a mask: their ontology's colours, unless those do not tell its classes apart."""
    ontology = labels.ontology
    ids = labels.dense.class_sizes if labels.dense else ()
    present = [raw for raw in ids if raw != VOID or ontology.has_real_class_255]
    own = {raw: item.color for raw, item in ontology.classes.items()}
    if len(set(own.values())) > 1 and own.keys() >= set(present):
        return {raw: own[raw] for raw in present}
    chosen = class_colours(map(ontology.label, present))
    return {raw: chosen[ontology.label(raw)] for raw in present}


def tinted(photograph: Image.Image, subject: Subject, frame: Frame) -> Image.Image:
    for key, opacity in _OPACITY.items():
        if not (labels := frame.find(key)) or not labels.dense:
            continue
        values = labels.dense.values
        if values.shape != photograph.size[::-1]:
            subject.note_file("is not of its image's size, and is not drawn", labels.url)
            continue
        instances = {item.instance_id: subject.colours[labels.ontology.label(item.class_id)] for item in labels.objects}
        if colours := semantic_colours(labels) if key == SEMANTIC_MASK else instances:
            ids = np.array(sorted(colours))
            table = np.array([*((*colours[id_], opacity) for id_ in ids.tolist()), (0, 0, 0, 0)]).clip(0, 255)
            rows = np.searchsorted(ids, values).clip(max=len(ids) - 1)
            tint = Image.fromarray(table.astype(np.uint8)[np.where(ids[rows] == values, rows, -1)])
            photograph.paste(tint, mask=tint)
    return photograph
