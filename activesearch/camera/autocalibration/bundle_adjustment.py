"""Fits the intrinsics and every keyframe's pose to the matches between keyframes.

The parameter vector is the six `_INTRINSIC_NAMES`, followed by pan, tilt and log zoom for each keyframe.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from activesearch.camera.autocalibration.keyframes import Keyframe, PairwiseMatches
from activesearch.camera.landmarks import FEATURE_IMAGE_WIDTH
from activesearch.camera.optics import Optics
from activesearch.geometry import Array, Pose

_INTRINSIC_NAMES = ("focal", "aspect", "centre_x", "centre_y", "barrel", "roll")
_INTRINSIC_COUNT = len(_INTRINSIC_NAMES)
_PRIOR_MEANS = np.array([0.9, 1, 0, 0, 0, 0])
_PRIOR_DEVIATIONS = np.array([3, 0.3, 0.03, 0.03, 0.15, 1.0])
_SWAY_DEG = 0.03
"""The standard deviation of the direction among keyframes with the same `direction_id`."""
_POINT_NOISE_PX = 0.5
"""The standard deviation of a matched point, in pixels of the feature image."""
_MAX_POINTS_PER_PAIR = 40
_MIN_FOCAL_AND_ASPECT = 0.1
_DIFFERENCE_STEP = 1e-6
_MAX_EVALUATIONS = 40
_COST_TOLERANCE = 1e-3
"""The solver stops when a step reduces the cost by less than this fraction."""
_MAX_SOLVER_RUNS = 6
_MIN_LOSS_SCALE_REDUCTION = 1.5
"""The solver is run again if the loss scale has fallen by this factor."""


@dataclass(frozen=True)
class BundleFit:
    optics: Optics
    poses: list[Pose]
    errors_px: list[float]
    """The median residual of each keyframe pair, in pixels of the feature image."""
    focal_standard_error: float
    """As a fraction of the focal length."""
    horizon_standard_error_deg: float


def adjust_bundle(
    optics: Optics, keyframes: list[Keyframe], pairs: list[PairwiseMatches], square_pixels: bool = False
) -> BundleFit:
    """Refine `optics` and the poses of `keyframes` by robust least squares. The first pan is held fixed.

    `square_pixels` constrains the aspect ratio to 1.
    """
    problem = _BundleProblem(optics, keyframes, pairs, square_pixels)
    parameters = _fit_parameters(problem)
    errors_px = np.linalg.norm(problem.compute_residuals(parameters), axis=1) * _POINT_NOISE_PX
    standard_errors = _compute_standard_errors(problem, parameters)
    poses = parameters[_INTRINSIC_COUNT:].reshape(-1, 3).tolist()
    return BundleFit(
        optics=Optics(**problem.build_optics(parameters).model_dump()),
        poses=[Pose(pan, tilt, float(np.exp(log_zoom))) for pan, tilt, log_zoom in poses],
        errors_px=[float(np.median(errors_px[problem.pair_indices == index])) for index in range(len(pairs))],
        focal_standard_error=float(standard_errors[0] / parameters[0]),
        horizon_standard_error_deg=float(standard_errors[_INTRINSIC_COUNT + 1]),
    )


class _BundleProblem:
    """The residuals of the point matches, their Jacobian, and the linear priors."""

    def __init__(
        self, optics: Optics, keyframes: list[Keyframe], pairs: list[PairwiseMatches], square_pixels: bool
    ) -> None:
        self._optics = optics
        samples = [
            np.unique(np.linspace(0, len(pair.first_indices) - 1, _MAX_POINTS_PER_PAIR).astype(int))
            for pair in pairs
        ]
        self.pair_indices = np.repeat(np.arange(len(pairs)), [len(sample) for sample in samples])
        """For each match, the index of its pair."""
        # `_points` and `_keyframe_indices` have one array for each side of the matches.
        self._points = [
            np.concatenate([pair.points[side][sample] for pair, sample in zip(pairs, samples, strict=True)])
            for side in (0, 1)
        ]
        index_of = {keyframe: index for index, keyframe in enumerate(keyframes)}
        pair_keyframes = np.array([(index_of[pair.first], index_of[pair.second]) for pair in pairs])
        self._keyframe_indices = pair_keyframes[self.pair_indices].T
        # A match has three residuals. Each depends on the intrinsics and on two poses: 12 parameters.
        intrinsic_columns = np.tile(np.arange(_INTRINSIC_COUNT), (len(self.pair_indices), 1))
        pose_columns = [
            _INTRINSIC_COUNT + 3 * side[:, None] + np.arange(3) for side in self._keyframe_indices
        ]
        self._jacobian_columns = np.hstack([intrinsic_columns, *pose_columns]).repeat(3, axis=0)

        intrinsics = [getattr(optics, name) for name in _INTRINSIC_NAMES]
        poses = np.array([(*keyframe.pose[:2], np.log(keyframe.pose.zoom)) for keyframe in keyframes])
        self.initial_parameters = np.concatenate([intrinsics, poses.ravel()])
        self.prior_matrix, self._prior_targets = _build_priors(keyframes, square_pixels)

    def build_optics(self, parameters: Array) -> Optics:
        intrinsics = zip(_INTRINSIC_NAMES, parameters[:_INTRINSIC_COUNT].tolist(), strict=True)
        return self._optics.model_copy(update=dict(intrinsics))

    def compute_residuals(
        self, parameters: Array, first_offset: Array | float = 0.0, second_offset: Array | float = 0.0
    ) -> Array:
        """Return the (n, 3) differences between the two rays of each match, in units of `_POINT_NOISE_PX`.

        The offsets are added to the first and second pose of every match, for finite differences.
        """
        optics, poses = self.build_optics(parameters), parameters[_INTRINSIC_COUNT:].reshape(-1, 3)
        first_poses = poses[self._keyframe_indices[0]] + first_offset
        second_poses = poses[self._keyframe_indices[1]] + second_offset
        min_zoom = np.exp(np.minimum(first_poses[:, 2], second_poses[:, 2]))
        scale = optics.focal * min(optics.width, FEATURE_IMAGE_WIDTH) * min_zoom / _POINT_NOISE_PX
        first_rays = _compute_mount_rays(optics, self._points[0], first_poses)
        second_rays = _compute_mount_rays(optics, self._points[1], second_poses)
        return np.asarray((first_rays - second_rays) * scale[:, None])

    def compute_prior_residuals(self, parameters: Array) -> Array:
        return np.asarray(self.prior_matrix @ parameters - self._prior_targets)

    def compute_jacobian(self, parameters: Array, residuals: Array, weights: Array) -> sparse.csr_array:
        """Return the Jacobian of `residuals * weights` at `parameters`, by 12 forward differences."""
        intrinsic_steps = _DIFFERENCE_STEP * np.eye(_INTRINSIC_COUNT, len(parameters))
        pose_steps = _DIFFERENCE_STEP * np.eye(3)
        perturbed_residuals = [
            *(self.compute_residuals(parameters + step) for step in intrinsic_steps),
            *(self.compute_residuals(parameters, first_offset=step) for step in pose_steps),
            *(self.compute_residuals(parameters, second_offset=step) for step in pose_steps),
        ]
        values = np.stack(
            [
                ((perturbed - residuals) * (1 / _DIFFERENCE_STEP) * weights).ravel()
                for perturbed in perturbed_residuals
            ],
            axis=1,
        )
        row_starts = np.arange(len(values) + 1) * len(perturbed_residuals)
        return sparse.csr_array(
            (values.ravel(), self._jacobian_columns.ravel(), row_starts), shape=(len(values), len(parameters))
        )


def _fit_parameters(problem: _BundleProblem) -> Array:
    """Minimise the robust cost, and repeat with a smaller loss scale while the median error falls."""
    parameters = problem.initial_parameters
    loss_scale = _compute_loss_scale(problem.compute_residuals(parameters))
    for _ in range(_MAX_SOLVER_RUNS):
        parameters = _minimize_cost(problem, parameters, loss_scale)
        previous_scale, loss_scale = loss_scale, _compute_loss_scale(problem.compute_residuals(parameters))
        if loss_scale * _MIN_LOSS_SCALE_REDUCTION > previous_scale:
            break
    return parameters


def _compute_loss_scale(residuals: Array) -> float:
    """Return the squared scale of the Cauchy loss: twice the median error, and at least two deviations."""
    return 4 * max(1.0, float(np.median((residuals**2).sum(1))))


def _minimize_cost(problem: _BundleProblem, initial_parameters: Array, loss_scale: float) -> Array:
    """Minimise the Cauchy loss of the matches plus the squared prior residuals.

    SciPy's `loss` option would apply to the priors too, and to each coordinate of a match separately. The
    residuals are therefore weighted here, so that the squared norm of each match equals its loss.
    """
    prior_jacobian = sparse.csr_array(problem.prior_matrix)

    def compute_weights(residuals: Array) -> tuple[Array, Array]:
        """Return the weights of the residuals, and those of the Jacobian that give the loss's gradient."""
        relative_errors = np.maximum((residuals**2).sum(1, keepdims=True) / loss_scale, 1e-12)
        residual_weights = np.sqrt(np.log1p(relative_errors) / relative_errors)
        return residual_weights, 1 / ((1 + relative_errors) * residual_weights)

    def compute_weighted_residuals(parameters: Array) -> Array:
        residuals = problem.compute_residuals(parameters)
        match_terms = (residuals * compute_weights(residuals)[0]).ravel()
        terms = np.concatenate([match_terms, problem.compute_prior_residuals(parameters)])
        # The solver rejects a step whose residuals are not finite, and shrinks its trust region.
        return terms if parameters[:2].min() > _MIN_FOCAL_AND_ASPECT else np.full_like(terms, np.inf)

    def compute_weighted_jacobian(parameters: Array) -> sparse.csr_array:
        residuals = problem.compute_residuals(parameters)
        match_jacobian = problem.compute_jacobian(parameters, residuals, compute_weights(residuals)[1])
        return sparse.vstack([match_jacobian, prior_jacobian], format="csr")

    result = optimize.least_squares(
        compute_weighted_residuals,
        initial_parameters,
        compute_weighted_jacobian,
        x_scale="jac",
        ftol=_COST_TOLERANCE,
        xtol=None,
        max_nfev=_MAX_EVALUATIONS,
    )
    return np.asarray(result.x)


def _compute_standard_errors(problem: _BundleProblem, parameters: Array) -> Array:
    """Return the standard error of each of `parameters`, from the reweighted normal matrix."""
    residuals = problem.compute_residuals(parameters)
    weights = (1 + (residuals**2).sum(1, keepdims=True) / _compute_loss_scale(residuals)) ** -0.5
    jacobian = problem.compute_jacobian(parameters, residuals, weights)
    normal_matrix = (jacobian.T @ jacobian).toarray() + problem.prior_matrix.T @ problem.prior_matrix
    return np.asarray(np.sqrt(np.linalg.inv(normal_matrix).diagonal()))


def _compute_mount_rays(optics: Optics, points: Array, poses: Array) -> Array:
    """Return unit rays in the mount's axes for `points`, each with a row (pan, tilt, log zoom) of `poses`."""
    right, up, ahead = optics.to_rays(points, np.exp(poses[:, 2])).T
    angles_rad = np.radians(poses[:, :2].T)
    (sin_pan, sin_tilt), (cos_pan, cos_tilt) = np.sin(angles_rad), np.cos(angles_rad)
    horizontal = ahead * cos_tilt - up * sin_tilt
    vertical = up * cos_tilt + ahead * sin_tilt
    return np.stack(
        [right * cos_pan + horizontal * sin_pan, vertical, horizontal * cos_pan - right * sin_pan], axis=1
    )


def _build_priors(keyframes: list[Keyframe], square_pixels: bool) -> tuple[Array, Array]:
    """Return a matrix A and targets b such that each element of A x - b has a prior deviation of 1."""
    identity = np.eye(_INTRINSIC_COUNT + 3 * len(keyframes))
    deviations = _PRIOR_DEVIATIONS.copy()
    if square_pixels:
        deviations[_INTRINSIC_NAMES.index("aspect")] = 1e-6
    priors = [
        (identity[index] / deviations[index], _PRIOR_MEANS[index] / deviations[index])
        for index in range(_INTRINSIC_COUNT)
    ]
    # The matches do not determine the origin of pan, so the first keyframe fixes it.
    priors.append((identity[_INTRINSIC_COUNT] * 1e4, keyframes[0].pose.pan * 1e4))
    pan_columns = _INTRINSIC_COUNT + 3 * np.arange(len(keyframes))
    direction_ids = np.array([keyframe.direction_id for keyframe in keyframes])
    for keyframe, column in zip(keyframes, pan_columns, strict=True):
        # A weak prior on every pose keeps the normal matrix invertible.
        for axis, value in enumerate((*keyframe.pose[:2], 0)):
            priors.append((identity[column + axis] * 1e-3, value * 1e-3))
        if keyframe.is_wide:  # Log zoom is 0 by definition.
            priors.append((identity[column + 2] * 1e6, 0.0))
        group_columns = pan_columns[direction_ids == keyframe.direction_id]
        if len(group_columns) > 1:
            for axis in 0, 1:
                offset_from_mean = identity[column + axis] - identity[group_columns + axis].mean(0)
                priors.append((offset_from_mean / _SWAY_DEG, 0.0))
    return np.array([row for row, _ in priors]), np.array([target for _, target in priors])
