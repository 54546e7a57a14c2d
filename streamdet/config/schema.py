"""The whole config."""

from streamdet.config.detection import (
    AlertsConfig,
    KeysConfig,
    ModelConfig,
    Override,
    ThresholdConfig,
    TrainingConfig,
)
from streamdet.config.input import InputConfig
from streamdet.config.kafka import KafkaConfig
from streamdet.config.operations import OperationsConfig


class Config(OperationsConfig):
    """streamdet's settings. Every one has a default."""

    kafka: KafkaConfig = KafkaConfig()
    input: InputConfig = InputConfig()
    model: ModelConfig = ModelConfig()
    training: TrainingConfig = TrainingConfig()
    threshold: ThresholdConfig = ThresholdConfig()
    alerts: AlertsConfig = AlertsConfig()
    overrides: list[Override] = []
    """Threshold and alert settings by key pattern. The first match wins."""
    keys: KeysConfig = KeysConfig()
