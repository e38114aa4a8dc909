"use strict";
{
  const frames = JSON.parse(document.getElementById("frames").textContent);
  const [slider, position, viewer, toggle] = ["slider", "position", "viewer", "toggle"].map(
    (id) => document.getElementById(id),
  );

  function setImages(container, frame) {
    const [image, outlines] = container.querySelectorAll("img");
    image.src = frame.image;
    outlines.src = frame.outlines;
  }

  function showFrame() {
    const frame = frames[slider.value];
    setImages(viewer, frame);
    viewer.style.aspectRatio = frame.aspect;
    viewer.style.width = `min(100%, ${frame.aspect} * min(760px, 82vh))`;
    const bar = viewer.querySelector(".scale-bar");
    bar.textContent = frame.bar;
    bar.style.width = `${100 * frame.barFraction}%`;
    position.textContent = `${position.dataset.noun} ${frame.name}${frame.trained ? " (labelled)" : ""}`;
    position.title = frame.name;
    document.body.classList.toggle("hide-outlines", !toggle.checked);
  }

  slider.addEventListener("input", showFrame);
  toggle.addEventListener("change", showFrame);
  showFrame();

  for (const button of document.querySelectorAll("[data-frame]")) {
    setImages(button, frames[button.dataset.frame]);
    button.addEventListener("click", () => {
      slider.value = button.dataset.frame;
      showFrame();
      document.getElementById("slices").scrollIntoView({ behavior: "smooth" });
    });
  }

  const collator = new Intl.Collator(undefined, { numeric: true });
  for (const heading of document.querySelectorAll("th")) {
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const parseNumber = (text) => Number(text.replaceAll(",", ""));
      const compare = "numeric" in heading.dataset ? (a, b) => parseNumber(a) - parseNumber(b) : collator.compare;
      const body = heading.closest("table").tBodies[0];
      const rows = [...body.rows].map((row) => [row.cells[heading.cellIndex].textContent, row]);
      // Unknown values go last, in both sort orders.
      rows.sort(([a], [b]) => (a === "") - (b === "") || sign * compare(a, b));
      body.append(...rows.map(([, row]) => row));
    });
  }
}
