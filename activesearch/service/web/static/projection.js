// Converts between directions and map points. A direction is [pan, tilt] in degrees, with the axes of
// geometry.py. A point is [x, y] in fractions of the map's width and height, from its top left corner.

const RADIANS_PER_DEGREE = Math.PI / 180;
const POINTS_PER_SIDE = 12;
const MIN_DEPTH = 1e-3;
const PAN_OFFSETS = [-360, 0, 360];

/** Wraps `angle` to [-180, 180). */
export const wrapAngle = (angle) => ((((angle + 180) % 360) + 360) % 360) - 180;

const computeFocalLength = (lens, zoom) => (zoom * lens.width) / 2 / Math.tan((lens.hfov / 2) * RADIANS_PER_DEGREE);

/** Returns the direction of a point in a frame with the given pose. Its pan is within 180° of the pose's pan. */
function unprojectFromFrame(lens, [pan, tilt, zoom], [x, y]) {
  const focalLength = computeFocalLength(lens, zoom);
  const [right, up] = [(x - 0.5) * lens.width, (0.5 - y) * lens.height];
  const [sinTilt, cosTilt] = [Math.sin(tilt * RADIANS_PER_DEGREE), Math.cos(tilt * RADIANS_PER_DEGREE)];
  const vertical = up * cosTilt + focalLength * sinTilt;
  const forward = focalLength * cosTilt - up * sinTilt;
  return [
    pan + Math.atan2(right, forward) / RADIANS_PER_DEGREE,
    Math.atan2(vertical, Math.hypot(right, forward)) / RADIANS_PER_DEGREE,
  ];
}

/** The inverse of `unprojectFromFrame`. A direction behind the camera maps to a point far outside the frame. */
function projectToFrame(lens, [cameraPan, cameraTilt, zoom], [pan, tilt]) {
  const [yaw, pitch, cameraPitch] = [pan - cameraPan, tilt, cameraTilt].map((angle) => angle * RADIANS_PER_DEGREE);
  const forward = Math.cos(pitch) * Math.cos(yaw);
  const right = Math.cos(pitch) * Math.sin(yaw);
  const up = Math.sin(pitch) * Math.cos(cameraPitch) - forward * Math.sin(cameraPitch);
  const depth = Math.sin(pitch) * Math.sin(cameraPitch) + forward * Math.cos(cameraPitch);
  const scale = computeFocalLength(lens, zoom) / Math.max(depth, MIN_DEPTH);
  return [0.5 + (right * scale) / lens.width, 0.5 - (up * scale) / lens.height];
}

/** Samples the perimeter of a rectangle clockwise from its top left corner. Its sides project to curves. */
function samplePerimeter([left, right], [top, bottom]) {
  const corners = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]];
  return corners.slice(1).flatMap(([endX, endY], sideIndex) => {
    const [startX, startY] = corners[sideIndex];
    return Array.from({ length: POINTS_PER_SIDE }, (_, index) => [
      startX + ((endX - startX) * index) / POINTS_PER_SIDE,
      startY + ((endY - startY) * index) / POINTS_PER_SIDE,
    ]);
  });
}

export class MapProjection {
  /** With a `pose`, the map is that one frame. Otherwise it is equirectangular over the ranges `pan` and `tilt`. */
  constructor(lens, { pose, pan, tilt }) {
    Object.assign(this, { lens, pose, pan, tilt, centrePan: (pan[0] + pan[1]) / 2 });
  }

  /** Pan increases monotonically from left to right, so it may exceed 180. */
  toDirection([x, y]) {
    const { lens, pose, pan, tilt } = this;
    if (pose) return unprojectFromFrame(lens, pose, [x, y]);
    return [pan[0] + x * (pan[1] - pan[0]), tilt[0] + y * (tilt[1] - tilt[0])];
  }

  toPoint([pan, tilt]) {
    return this.#projectUnwrapped([this.#unwrapPan(pan), tilt]);
  }

  /** Returns polylines through `directions`: one per pan offset, since the path may cross the map's seam. */
  projectPath(directions) {
    let previousPan = this.centrePan;
    const unwrapped = directions.map(([pan, tilt]) => {
      previousPan += wrapAngle(pan - previousPan);
      return [previousPan, tilt];
    });
    const offsets = this.pose ? [0] : PAN_OFFSETS;
    return offsets.map((offset) => unwrapped.map(([pan, tilt]) => this.#projectUnwrapped([pan + offset, tilt])));
  }

  /** Returns the outlines of the field of view at `pose`. */
  projectView(pose) {
    const perimeter = samplePerimeter([0, 1], [0, 1]);
    return this.projectPath(perimeter.map((point) => unprojectFromFrame(this.lens, pose, point)));
  }

  /** Returns one outline per visible part of a zone. Each starts at its top left corner. */
  projectZone({ pan, tilt }) {
    const [top, bottom] = [Math.min(tilt[1], this.tilt[0]), Math.max(tilt[0], this.tilt[1])];
    return PAN_OFFSETS.flatMap((offset) => {
      const startPan = this.#unwrapPan(pan[0]) + offset;
      const [left, right] = [Math.max(startPan, this.pan[0]), Math.min(startPan + pan[1] - pan[0], this.pan[1])];
      if (!(left < right && bottom < top)) return [];
      return [samplePerimeter([left, right], [top, bottom]).map((direction) => this.#projectUnwrapped(direction))];
    });
  }

  /** Returns the pan and tilt ranges, rounded outwards to 0.1°, of the rectangle between two corner points. */
  computeAngularBounds([x1, y1], [x2, y2]) {
    const directions = samplePerimeter([x1, x2], [y1, y2]).map((point) => this.toDirection(point));
    const [panTenths, tiltTenths] = [0, 1].map((axis) => {
      const tenths = directions.map((direction) => 10 * direction[axis]);
      return [Math.floor(Math.min(...tenths)), Math.ceil(Math.max(...tenths))];
    });
    const leftTenths = Math.round(10 * wrapAngle(panTenths[0] / 10));
    const widthTenths = Math.min(panTenths[1] - panTenths[0], 3600);
    return { pan: [leftTenths / 10, (leftTenths + widthTenths) / 10], tilt: tiltTenths.map((tenths) => tenths / 10) };
  }

  #unwrapPan(pan) {
    return this.centrePan + wrapAngle(pan - this.centrePan);
  }

  #projectUnwrapped(direction) {
    const { lens, pose, pan, tilt } = this;
    if (pose) return projectToFrame(lens, pose, direction);
    return [(direction[0] - pan[0]) / (pan[1] - pan[0]), (direction[1] - tilt[0]) / (tilt[1] - tilt[0])];
  }
}
