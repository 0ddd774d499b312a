"""DGP scenes as indexable datasets, with the API of `dgp.datasets`, and the reader of scenebeam's own exports."""

from pyquaternion import Quaternion

from ..layouts.export import Export, open_export
from .annotations import (
    BoundingBox2DAnnotationList,
    BoundingBox3DAnnotationList,
    ClassificationAnnotationList,
    DenseDepthAnnotation,
    InstanceSegmentation3DAnnotation,
    KeyLine2DAnnotationList,
    KeyLine3DAnnotationList,
    KeyPoint2DAnnotationList,
    KeyPoint3DAnnotationList,
    PanopticSegmentation2DAnnotation,
    Polygon2DAnnotationList,
    Polygon3DAnnotationList,
    RawAnnotation,
    SemanticSegmentation2DAnnotation,
    SemanticSegmentation3DAnnotation,
)
from .base_dataset import BaseDataset
from .container import SceneContainer
from .frame_dataset import FrameScene, FrameSceneDataset
from .metadata import DatasetMetadata
from .objects import BoundingBox2D, BoundingBox3D, InstanceMask, KeyLine, KeyPoint
from .ontologies import BoundingBoxOntology, Ontology, SemanticSegmentationOntology
from .pd_dataset import ParallelDomainScene, ParallelDomainSceneDataset
from .spatial import Camera, Pose
from .synchronized_dataset import SynchronizedScene, SynchronizedSceneDataset

__all__ = [
    "BaseDataset",
    "BoundingBox2D",
    "BoundingBox2DAnnotationList",
    "BoundingBox3D",
    "BoundingBox3DAnnotationList",
    "BoundingBoxOntology",
    "Camera",
    "ClassificationAnnotationList",
    "DatasetMetadata",
    "DenseDepthAnnotation",
    "Export",
    "FrameScene",
    "FrameSceneDataset",
    "InstanceMask",
    "InstanceSegmentation3DAnnotation",
    "KeyLine",
    "KeyLine2DAnnotationList",
    "KeyLine3DAnnotationList",
    "KeyPoint",
    "KeyPoint2DAnnotationList",
    "KeyPoint3DAnnotationList",
    "Ontology",
    "PanopticSegmentation2DAnnotation",
    "ParallelDomainScene",
    "ParallelDomainSceneDataset",
    "Polygon2DAnnotationList",
    "Polygon3DAnnotationList",
    "Pose",
    "Quaternion",
    "RawAnnotation",
    "SceneContainer",
    "SemanticSegmentation2DAnnotation",
    "SemanticSegmentation3DAnnotation",
    "SemanticSegmentationOntology",
    "SynchronizedScene",
    "SynchronizedSceneDataset",
    "open_export",
]
