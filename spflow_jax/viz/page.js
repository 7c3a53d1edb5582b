// Draws the content that page.py embeds. Points are projected here, so the page needs no WebGL.
"use strict";

const element = (id) => document.getElementById(id);
const content = JSON.parse(element("content").textContent);
const { frames, views, palettes, seconds, sensorColor } = content;
const canvas = document.querySelector("canvas");
const pen = canvas.getContext("2d");
const slider = element("slider");

// Orthographic, so that the scale bar holds everywhere. `tilt` is 0 from above.
const camera = { turn: 0, tilt: 0, zoom: 1, shift: [0, 0, 0] };
let view = views[0];
let anchor = content.focus;
let playing = null;
let requested = false;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const plus = (a, b, times = 1) => a.map((value, axis) => value + times * b[axis]);
const bytes = (text) => {
  const letters = atob(text);
  const array = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) array[i] = letters.charCodeAt(i);
  return array;
};
const pixelOf = (hex) => new Uint32Array(Uint8Array.from([1, 3, 5, 7], (at) => parseInt(`${hex}ff`.slice(at, at + 2), 16)).buffer)[0];
const pixelPalettes = Object.fromEntries(Object.entries(palettes).map(([name, list]) => [name, Uint32Array.from(list, pixelOf)]));

const speedColor = (velocity) => palettes.speed[Math.min(255, Math.floor((255 * Math.hypot(...velocity)) / view.ramp.top))];

function projection() {
  const [sinTurn, cosTurn] = [Math.sin(camera.turn), Math.cos(camera.turn)];
  const [sinTilt, cosTilt] = [Math.sin(camera.tilt), Math.cos(camera.tilt)];
  const right = [cosTurn, sinTurn, 0];
  const down = [sinTurn * cosTilt, -cosTurn * cosTilt, -sinTilt];
  const near = [sinTurn * sinTilt, -cosTurn * sinTilt, cosTilt];
  const scale = (camera.zoom * Math.min(canvas.width, 2 * canvas.height)) / (2 * content.reach);
  const centre = plus(anchor, camera.shift);
  const toScreen = (point) => {
    const offset = plus(point, centre, -1);
    return [canvas.width / 2 + scale * dot(right, offset), canvas.height / 2 + scale * dot(down, offset)];
  };
  return { right, down, near, scale, toScreen };
}

function splat(cloud, size, pixels, depths, { right, down, near, scale, toScreen }) {
  cloud.decoded ??= [new Uint16Array(bytes(cloud.points).buffer), bytes(cloud.shades)];
  const [points, shades] = cloud.decoded;
  const { width, height } = canvas;
  const palette = pixelPalettes[cloud.palette];
  const [[ux, uy], [vx, vy, vz], [wx, wy, wz]] = [right, down, near].map((row) => row.map((value, axis) => value * scale * cloud.step[axis]));
  const [u0, v0] = toScreen(cloud.low).map((value) => value - size / 2);
  const w0 = scale * dot(near, cloud.low);
  for (let i = 0; i < shades.length; i++) {
    const x = points[3 * i], y = points[3 * i + 1], z = points[3 * i + 2];
    const u = u0 + ux * x + uy * y, v = v0 + vx * x + vy * y + vz * z;
    if (u < 0 || v < 0 || u >= width - size || v >= height - size) continue;
    const depth = w0 + wx * x + wy * y + wz * z;
    for (let row = 0; row < size; row++) {
      for (let at = ((v | 0) + row) * width + (u | 0), end = at + size; at < end; at++) {
        if (depth >= depths[at]) {
          depths[at] = depth;
          pixels[at] = palette[shades[i]];
        }
      }
    }
  }
}

function stroke(points, color, width) {
  pen.beginPath();
  points.forEach(([u, v]) => pen.lineTo(u, v));
  Object.assign(pen, { strokeStyle: color, lineWidth: width * devicePixelRatio }).stroke();
}

function label(text, u, v) {
  Object.assign(pen, { font: `${13 * devicePixelRatio}px system-ui, sans-serif`, textAlign: "center", lineJoin: "round" });
  Object.assign(pen, { strokeStyle: "#fff", lineWidth: 3 * devicePixelRatio, fillStyle: "#000" });
  pen.strokeText(text, u, v);
  pen.fillText(text, u, v);
}

function drawTrails(index, toScreen) {
  const trails = new Map();
  for (let past = index; past >= 0 && frames[past].time >= frames[index].time - seconds.trail; past--) {
    for (const [id, centre, , velocity] of frames[past].boxes) {
      if (!trails.has(id)) trails.set(id, { color: speedColor(velocity), points: [] });
      trails.get(id).points.push(toScreen(centre));
    }
  }
  trails.forEach(({ color, points }) => stroke(points, `${color}80`, 2));
  if (!frames[index].hasSensor) return;
  const path = frames.slice(0, index + 1).map((frame) => toScreen(frame.focus));
  stroke(path, sensorColor, 1.5);
  pen.beginPath();
  pen.arc(...path.at(-1), 6 * devicePixelRatio, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: sensorColor }).fill();
}

function drawBoxes(boxes, toScreen) {
  const labels = [];
  for (const [id, centre, sides, velocity] of boxes) {
    const speed = Math.hypot(...velocity);
    const color = speedColor(velocity);
    const corners = [...Array(8).keys()].map((corner) =>
      toScreen(sides.reduce((point, side, axis) => plus(point, side, ((corner >> axis) & 1) - 0.5), centre)));
    content.edges.forEach((ends) => stroke(ends.map((end) => corners[end]), color, 1.2));
    const [tail, tip] = [centre, plus(centre, velocity, seconds.arrow)].map(toScreen);
    const back = Math.atan2(tail[1] - tip[1], tail[0] - tip[0]);
    const barb = (turn) => plus(tip, [Math.cos(back + turn), Math.sin(back + turn)], 9 * devicePixelRatio);
    stroke([tail, tip], color, 2);
    stroke([barb(0.45), tip, barb(-0.45)], color, 2);
    const heights = corners.map((corner) => corner[1]);
    const below = tail[1] - tip[1] > Math.abs(tail[0] - tip[0]); // Clear of its arrow.
    const [u, v] = [tail[0], below ? Math.max(...heights) + 15 * devicePixelRatio : Math.min(...heights) - 6 * devicePixelRatio];
    const free = labels.every((other) => Math.abs(other[1] - u) > 110 * devicePixelRatio || Math.abs(other[2] - v) > 30 * devicePixelRatio);
    if (free) labels.push([`#${id}  ${speed.toFixed(1)} m/s`, u, v]);
  }
  labels.forEach((entry) => label(...entry));
}

function drawScaleBar(scale) {
  const most = (160 * devicePixelRatio) / scale;
  const decade = 10 ** Math.floor(Math.log10(most));
  const length = decade * [5, 2, 1].find((factor) => factor * decade <= most || factor === 1);
  const [u, v] = [20 * devicePixelRatio, canvas.height - 16 * devicePixelRatio];
  stroke([[u, v], [u + length * scale, v]], "#000", 3);
  label(`${+length.toPrecision(1)} m`, u + (length * scale) / 2, v - 7 * devicePixelRatio);
}

function draw() {
  requested = false;
  [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.max(1, Math.round(size * devicePixelRatio)));
  const index = slider.valueAsNumber;
  const frame = view.motion ? frames[index] : null;
  if (frame && element("follow").checked) anchor = frame.focus;
  const lens = projection();
  const image = pen.createImageData(canvas.width, canvas.height);
  const pixels = new Uint32Array(image.data.buffer).fill(pixelOf("#ffffff"));
  const depths = new Float32Array(pixels.length).fill(-Infinity);
  const size = (least) => Math.round(Math.min(Math.max(0.1 * lens.scale, least * devicePixelRatio), 4 * devicePixelRatio));
  view.clouds.forEach((cloud) => splat(cloud, size(cloud.shades.length > 40000 ? 1 : 2), pixels, depths, lens));
  if (frame) splat(frame.cloud, size(3), pixels, depths.fill(-Infinity), lens); // No roof or tree hides a mover.
  pen.putImageData(image, 0, 0);
  if (frame) {
    drawTrails(index, lens.toScreen);
    drawBoxes(frame.boxes, lens.toScreen);
    element("clock").textContent = `${frame.time.toFixed(2)} s · ${frame.name}${frame.poorFit ? " · poor fit" : ""}`;
  }
  drawScaleBar(lens.scale);
}

function redraw() {
  if (!requested) requestAnimationFrame(draw);
  requested = true;
}

function showView(chosen) {
  view = chosen;
  [...element("views").children].forEach((button, index) => button.setAttribute("aria-pressed", views[index] === view));
  const make = (tag, properties, ...children) => {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  };
  const entries = view.keys.map(([name, color]) => make("span", {}, make("i", { style: `background: ${color}` }), name));
  if (view.ramp) {
    const ramp = make("i", { style: `width: 140px; background: linear-gradient(to right, ${palettes[view.ramp.palette]})` });
    entries.push(make("span", {}, `${view.ramp.label}: 0`, ramp, +view.ramp.top.toPrecision(3)));
  }
  if (view.motion) entries.push(make("span", {}, `→ travel in ${seconds.arrow} s`));
  if (frames.length > 1) entries.push(make("span", {}, `— trail of ${seconds.trail} s`));
  element("legend").replaceChildren(...entries, make("span", { id: "hint" }, "Drag to turn, shift-drag to move, scroll to zoom"));
  redraw();
}

// Playing keeps to the log's own clock, and drops frames if drawing is slower.
function play(on) {
  if (on && slider.valueAsNumber === frames.length - 1) slider.value = 0;
  const run = (playing = on ? { start: performance.now() - 1000 * frames[slider.valueAsNumber].time } : null);
  element("play").textContent = on ? "Pause" : "Play";
  const advance = () => {
    if (!run || playing !== run) return;
    const index = frames.findLastIndex((frame) => 1000 * frame.time <= performance.now() - run.start);
    if (index > slider.valueAsNumber) slider.value = index, redraw();
    index === frames.length - 1 ? play(false) : requestAnimationFrame(advance);
  };
  redraw();
  advance();
}

document.querySelector("footer").hidden = frames.length < 2;
slider.max = Math.max(frames.length - 1, 0);
slider.oninput = () => play(false);
element("play").onclick = () => play(!playing);
element("follow").onchange = redraw;
element("above").onclick = () => (Object.assign(camera, { turn: 0, tilt: 0, zoom: 1, shift: [0, 0, 0] }), redraw());
element("oblique").onclick = () => (Object.assign(camera, { turn: -0.7, tilt: 1.0 }), redraw());
for (const each of views.length > 1 ? views : []) {
  element("views").append(Object.assign(document.createElement("button"), { textContent: each.name, onclick: () => showView(each) }));
}
canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onpointermove = (event) => {
  if (!event.buttons) return;
  if (event.shiftKey || event.buttons > 1) {
    const { right, down, scale } = projection();
    const metres = -devicePixelRatio / scale;
    camera.shift = plus(plus(camera.shift, right, metres * event.movementX), down, metres * event.movementY);
  } else {
    camera.turn -= 0.005 * event.movementX;
    camera.tilt = Math.min(Math.max(camera.tilt - 0.005 * event.movementY, 0), Math.PI / 2);
  }
  redraw();
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  camera.zoom = Math.min(Math.max(camera.zoom * 1.15 ** -Math.sign(event.deltaY), 0.002), 200);
  redraw();
}, { passive: false });
addEventListener("keydown", (event) => {
  if (event.code === "Space" && frames.length > 1 && event.target.matches("body, #slider")) event.preventDefault(), play(!playing);
});
new ResizeObserver(redraw).observe(canvas);
showView(views[0]);
