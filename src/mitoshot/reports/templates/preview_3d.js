"use strict";
// Surface points drawn as small discs with a depth buffer, which needs no WebGL.
{
  const { size, points: encoded, palette } = JSON.parse(document.getElementById("points").textContent);
  const points = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  const canvas = document.getElementById("preview");
  const { width, height } = canvas;
  const context = canvas.getContext("2d");
  const imageData = context.createImageData(width, height);
  const pixels = new Uint32Array(imageData.data.buffer);
  const depths = new Float32Array(width * height);
  const corners = [0, 1, 2, 3, 4, 5, 6, 7].map((bits) => size.map((n, axis) => (bits >> axis & 1 ? n : -n) / 2));
  const dot = (axis, x, y, z) => axis[0] * x + axis[1] * y + axis[2] * z;
  let azimuth = -0.4, elevation = 0.85, isDrawPending = false;

  // The right, down and forward vectors of the camera, in volume coordinates (x, y, z).
  function getViewAxes() {
    const [c, s, C, S] = [Math.cos(azimuth), Math.sin(azimuth), Math.cos(elevation), Math.sin(elevation)];
    return [[c, -s, 0], [s * C, c * C, S], [-s * S, -c * S, C]];
  }

  const getHalfExtent = (axis) => Math.max(...corners.map((corner) => Math.abs(dot(axis, ...corner))));
  const scale = 0.47 * Math.min(width / getHalfExtent(getViewAxes()[0]), height / getHalfExtent(getViewAxes()[1]));
  const radius = Math.ceil(0.85 * scale);
  const discOffsets = [], discDepths = [];
  for (let y = -radius; y <= radius; y++) {
    for (let x = -radius; x <= radius; x++) {
      if (x * x + y * y > radius * radius) continue;
      discOffsets.push(y * width + x);
      discDepths.push((x * x + y * y) / (radius * radius));
    }
  }

  function draw() {
    isDrawPending = false;
    const [right, down, forward] = getViewAxes();
    const light = right.map((_, i) => -0.35 * right[i] - 0.45 * down[i] - 0.82 * forward[i]);
    const [midX, midY, midZ] = size.map((n) => (n - 1) / 2);
    pixels.fill(0);
    depths.fill(Infinity);
    for (let i = 0; i < points.length; i += 7) {
      const x = points[i] - midX, y = points[i + 1] - midY, z = points[i + 2] - midZ;
      const u = Math.round(width / 2 + scale * dot(right, x, y, z));
      const v = Math.round(height / 2 + scale * dot(down, x, y, z));
      if (u < radius || u >= width - radius || v < radius || v >= height - radius) continue;
      const depth = dot(forward, x, y, z);
      const diffuse = dot(light, points[i + 3] - 128, points[i + 4] - 128, points[i + 5] - 128) / 127;
      const shade = 0.28 + 0.7 * Math.max(diffuse, 0), rgb = palette[points[i + 6]];
      const color = 255 << 24 | rgb[2] * shade << 16 | rgb[1] * shade << 8 | rgb[0] * shade;
      for (let k = 0; k < discOffsets.length; k++) {
        const pixelIndex = v * width + u + discOffsets[k];
        if (depth + discDepths[k] < depths[pixelIndex]) {
          depths[pixelIndex] = depth + discDepths[k];
          pixels[pixelIndex] = color;
        }
      }
    }
    context.putImageData(imageData, 0, 0);
    const project = (corner) => [width / 2 + scale * dot(right, ...corner), height / 2 + scale * dot(down, ...corner)];
    context.globalCompositeOperation = "destination-over";
    context.strokeStyle = "#66768a";
    context.lineWidth = 1.5;
    context.beginPath();
    corners.forEach((corner, bits) => {
      for (const bit of [1, 2, 4]) {
        context.moveTo(...project(corner));
        context.lineTo(...project(corners[bits | bit]));
      }
    });
    context.stroke();
  }

  let lastEvent = null;
  canvas.addEventListener("pointerdown", (event) => { lastEvent = event; });
  for (const eventType of ["pointerup", "pointercancel"]) addEventListener(eventType, () => { lastEvent = null; });
  addEventListener("pointermove", (event) => {
    if (!lastEvent) return;
    azimuth -= (event.clientX - lastEvent.clientX) / 150;
    elevation -= (event.clientY - lastEvent.clientY) / 150;
    lastEvent = event;
    if (!isDrawPending) requestAnimationFrame(draw);
    isDrawPending = true;
  });
  draw();
}
