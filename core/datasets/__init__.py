"""DGP scenes as indexable datasets, with the API of `dgp.datasets`, and the reader of scenebeam's own exports."""

from pyquaternion import Quaternion

from ..dgp.pose import Pose
from .annotations import (
    Annotation,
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
from .base_dataset import BaseDataset, DatasetMetadata
from .container import SceneContainer
from .exports.batches import collate
from .exports.export import Export, open_export
from .frame_dataset import FrameScene, FrameSceneDataset
from .geometry import Camera, Distortion, generate_depth_map
from .objects import (
    BoundingBox2D,
    BoundingBox3D,
    InstanceMask,
    InstanceMask2D,
    KeyLine,
    KeyLine2D,
    KeyLine3D,
    KeyPoint,
    KeyPoint2D,
    KeyPoint3D,
)
from .ontologies import (
    AgentBehaviorOntology,
    BoundingBoxOntology,
    InstanceSegmentationOntology,
    KeyLineOntology,
    KeyPointOntology,
    Ontology,
    SemanticSegmentationOntology,
)
from .pd_dataset import ParallelDomainScene, ParallelDomainSceneDataset
from .synchronized_dataset import SynchronizedScene, SynchronizedSceneDataset

__all__ = [
    "AgentBehaviorOntology",
    "Annotation",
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
    "Distortion",
    "Export",
    "FrameScene",
    "FrameSceneDataset",
    "InstanceMask",
    "InstanceMask2D",
    "InstanceSegmentation3DAnnotation",
    "InstanceSegmentationOntology",
    "KeyLine",
    "KeyLine2D",
    "KeyLine2DAnnotationList",
    "KeyLine3D",
    "KeyLine3DAnnotationList",
    "KeyLineOntology",
    "KeyPoint",
    "KeyPoint2D",
    "KeyPoint2DAnnotationList",
    "KeyPoint3D",
    "KeyPoint3DAnnotationList",
    "KeyPointOntology",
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
    "collate",
    "generate_depth_map",
    "open_export",
]
