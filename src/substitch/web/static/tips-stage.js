// The frame being marked: aiming by pointer or keyboard, the magnifier and the tip markers.

const MAGNIFIED_WIDTH_FRACTION = 0.1;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_STEP = 0.02;
const FINE_KEY_STEP = 0.002;

const clampFraction = (value) => Math.min(Math.max(value, 0), 1);

/** Show `element` at `point`, in fractions of the frame, or hide it if there is no `point`. */
function positionElement(element, point) {
  element.hidden = !point;
  element.style.setProperty("--x", point?.[0] ?? 0);
  element.style.setProperty("--y", point?.[1] ?? 0);
}

/** Calls `onPoint` with each point that the user chooses in `element`, as fractions of the frame. */
export class Stage {
  #element;
  #image;
  #point = [0.5, 0.5];

  constructor(element, onPoint, onError) {
    this.#element = element;
    this.#image = element.querySelector("img");
    this.#image.addEventListener("error", onError);
    this.#image.addEventListener("load", () => {
      element.style.setProperty("--aspect-ratio", this.#image.naturalWidth / this.#image.naturalHeight);
      element.ariaBusy = "false";
      if (!element.querySelector(".magnifier").hidden) this.#drawMagnifier();
    });
    const choosePoint = () => this.isReady && onPoint([...this.#point]);
    let pressedPointerId = null;
    element.addEventListener("pointerdown", (event) => {
      pressedPointerId = event.button === 0 && event.isPrimary ? event.pointerId : null;
      this.#aimAtPointer(event);
    });
    element.addEventListener("pointermove", (event) => this.#aimAtPointer(event));
    element.addEventListener("pointerleave", () => {
      pressedPointerId = null;
      this.#hideAim();
    });
    element.addEventListener("blur", () => this.#hideAim());
    // A touch is marked where it ends, so that it can be dragged under the magnifier.
    element.addEventListener("pointerup", (event) => {
      const isInside = this.#aimAtPointer(event);
      if (isInside && event.pointerId === pressedPointerId) choosePoint();
      pressedPointerId = null;
    });
    element.addEventListener("contextmenu", (event) => event.pointerType === "touch" && event.preventDefault());
    element.addEventListener("keydown", (event) => {
      const direction = ARROW_DIRECTIONS[event.key];
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (!direction && event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      const step = event.shiftKey ? FINE_KEY_STEP : KEY_STEP;
      if (direction) this.#aimAt(this.#point.map((value, axis) => value + direction[axis] * step), true);
      else if (!event.repeat) choosePoint();
    });
  }

  /** Whether the current frame's image is displayed. */
  get isReady() {
    return this.#element.ariaBusy === "false";
  }

  /** Display the image at `url` with `marks`. */
  showFrame(url, marks) {
    if (this.#image.getAttribute("src") !== url) {
      this.#element.ariaBusy = "true";
      this.#image.src = url;
    }
    for (const hand of ["left", "right"]) positionElement(this.#element.querySelector(`.tip.${hand}`), marks[hand]);
  }

  /** Aim at a pointer event's position, and return whether that is inside the frame. */
  #aimAtPointer({ clientX, clientY, pointerType }) {
    const { left, top, width, height } = this.#image.getBoundingClientRect();
    const point = [(clientX - left) / width, (clientY - top) / height];
    this.#aimAt(point, pointerType === "touch");
    return point.every((value) => value === clampFraction(value));
  }

  #aimAt(point, showCursor) {
    this.#point = point.map(clampFraction);
    positionElement(this.#element.querySelector(".cursor"), showCursor && this.#point);
    if (this.isReady) this.#drawMagnifier();
  }

  #hideAim() {
    for (const element of this.#element.querySelectorAll(".cursor, .magnifier")) element.hidden = true;
  }

  #drawMagnifier() {
    const canvas = this.#element.querySelector(".magnifier");
    const context = canvas.getContext("2d");
    const { naturalWidth, naturalHeight } = this.#image;
    const [x, y] = this.#point;
    const [size, centre] = [canvas.width, canvas.width / 2];
    const scale = size / (MAGNIFIED_WIDTH_FRACTION * naturalWidth);
    canvas.hidden = false;
    canvas.classList.toggle("opposite", x < 0.5);
    context.fillStyle = "#000";
    context.fillRect(0, 0, size, size);
    const [width, height] = [naturalWidth * scale, naturalHeight * scale];
    context.drawImage(this.#image, centre - x * width, centre - y * height, width, height);
    for (const [colour, margin] of [["#000", 3], ["#fff", 1]]) {
      context.fillStyle = colour;
      for (const start of [centre - 48, centre + 8]) {
        context.fillRect(start, centre - margin, 40, 2 * margin);
        context.fillRect(centre - margin, start, 2 * margin, 40);
      }
    }
  }
}
