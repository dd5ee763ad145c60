"""DINOv2: a feature vector for each 14 × 14 patch of an image."""

from activesearch.geometry import Array, Image
from activesearch.models.runtime import Network, Runtime, to_input_tensor
from activesearch.models.store import DINOV2, find_prepared_model

PATCH_SIZE_PX = 14


class Dinov2:
    """A prepared DINOv2 model; `model` is its name or directory. It is not thread-safe."""

    def __init__(self, model: str = DINOV2, runtime: Runtime = "auto") -> None:
        file, self._metadata = find_prepared_model(model, "features")
        self._network = Network(file, runtime)

    def compute_patch_features(self, image: Image) -> Array:
        """Return the float32 features of a BGR image: height/14 × width/14 × 384 for the small model."""
        height, width = image.shape[:2]
        if height % PATCH_SIZE_PX or width % PATCH_SIZE_PX or not image.size:
            raise ValueError(f"image size {width} × {height} is not a positive multiple of {PATCH_SIZE_PX}")
        tokens = self._network(to_input_tensor(image, self._metadata.mean, self._metadata.std))[0]
        patch_tokens = tokens[0, 1:]  # Token 0 is the class token.
        return patch_tokens.reshape(height // PATCH_SIZE_PX, width // PATCH_SIZE_PX, -1)
