// Draws each canvas's meshes from back to front, see-through so that one shows inside the other.
function showSurfaces(canvas) {
  const surfaces = JSON.parse(canvas.firstElementChild.textContent);
  const context = canvas.getContext("2d");
  const low = [Infinity, Infinity, Infinity], high = low.map(value => -value);
  for (const { mesh } of surfaces) mesh.vertices.forEach((value, index) => {
    low[index % 3] = Math.min(low[index % 3], value);
    high[index % 3] = Math.max(high[index % 3], value);
  });
  const scale = 1.1 * canvas.width / Math.hypot(...high.map((value, axis) => value - low[axis]));
  let turn = 0.5, tilt = 0.3;

  function project(vertices, index) {
    const [x, y, z] = low.map((value, axis) => (vertices[3 * index + axis] - (value + high[axis]) / 2) * scale);
    const depth = x * Math.sin(turn) + y * Math.cos(turn);
    return [
      canvas.width / 2 + x * Math.cos(turn) - y * Math.sin(turn),
      canvas.height / 2 - z * Math.cos(tilt) - depth * Math.sin(tilt),
      depth * Math.cos(tilt) - z * Math.sin(tilt),
    ];
  }

  function draw() {
    const triangles = [];
    for (const { mesh, colour } of surfaces) for (let face = 0; face < mesh.faces.length; face += 3) {
      const [a, b, c] = mesh.faces.slice(face, face + 3).map(index => project(mesh.vertices, index));
      const [u, v] = [b, c].map(point => point.map((value, axis) => value - a[axis]));
      const normal = [u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]];
      const light = 0.3 + 0.7 * Math.abs(normal[2]) / (Math.hypot(...normal) || 1);
      triangles.push({ points: [a, b, c], depth: a[2] + b[2] + c[2], colour: colour.map(value => value * light) });
    }
    context.clearRect(0, 0, canvas.width, canvas.height);
    for (const { points, colour } of triangles.sort((first, second) => second.depth - first.depth)) {
      context.fillStyle = `rgba(${colour}, 0.75)`;
      context.beginPath();
      points.forEach(([x, y]) => context.lineTo(x, y));
      context.fill();
    }
  }

  canvas.onpointermove = event => {
    if (!event.buttons) return;
    turn += event.movementX / 100;
    tilt += event.movementY / 100;
    draw();
  };
  draw();
}
document.querySelectorAll("canvas").forEach(canvas => setTimeout(showSurfaces, 0, canvas));
