// The upload form. Each video is the whole body of one request, so that the server can stream it.

import { RequestError, showMessage } from "./api.js";
import { parseConflict, readFields, sendFields } from "./upload-fields.js";

const form = document.getElementById("upload");
const [fileInput, selectionLabel, errorMessage, outcomeList, progressBar, button] = [
  "input[type=file]", ".drop strong", ".error", ".problems", "progress", "button.primary",
].map((selector) => form.querySelector(selector));
const placeholder = selectionLabel.textContent;
const videoSuffixes = fileInput.dataset.suffixes.split(" ");
const OUTCOME_KEY = "upload outcomes";

function showSelection() {
  const names = [...fileInput.files].map((file) => file.name);
  selectionLabel.textContent = names.length > 3 ? `${names.length} videos` : names.join(", ") || placeholder;
  // Check the size here: a browser uploads the whole file before it reports the server's rejection.
  const maxBytes = Number(fileInput.dataset.limit);
  const oversized = [...fileInput.files].find((file) => file.size > maxBytes);
  fileInput.setCustomValidity(oversized ? `${oversized.name} is over the limit of ${maxBytes / 1e9} GB.` : "");
  if (names.length) form.elements.surgeon.focus();
}

function selectFiles(files) {
  const transfer = new DataTransfer();
  for (const file of files) transfer.items.add(file);
  fileInput.files = transfer.files;
  showSelection();
}

/** Upload `file` and return its report's URL. XMLHttpRequest, unlike fetch, reports upload progress. */
async function uploadFile(file, fields, onProgress) {
  // XMLHttpRequest reports an unreadable file as a network error.
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error(`${file.name}: This is a folder, or a file that has moved. Choose the video itself.`);
  });
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `api/uploads?${new URLSearchParams({ ...fields, name: file.name.slice(-200) })}`);
    request.upload.onprogress = ({ loaded }) => onProgress(loaded);
    request.onloadend = () => {
      if (request.status === 200) resolve(JSON.parse(request.response).url);
      else reject(new RequestError(request.status, request.response));
    };
    request.send(file);
  });
}

/** Upload `files` under `fields`. Return the URLs of those added, and an outcome for each of the rest. */
async function uploadBatch(files, fields) {
  const [urls, outcomes] = [[], []];
  let uploadedBytes = 0;
  Object.assign(progressBar, { hidden: false, value: 0, max: files.reduce((total, file) => total + file.size, 1) });
  for (const file of files) {
    await uploadFile(file, fields, (loaded) => (progressBar.value = uploadedBytes + loaded)).then(
      (url) => urls.push(url),
      (error) => outcomes.push({ message: error.message, ...parseConflict(error), fields }),
    );
    uploadedBytes += file.size;
  }
  progressBar.hidden = true;
  return [urls, outcomes];
}

/** List why files were not added. A duplicate links to its report, and offers the new details. */
function showOutcomes(outcomes) {
  const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const items = outcomes.map(({ message, id, can_update, fields }) => {
    const item = createElement("li", { textContent: message });
    if (id) item.append(" ", createElement("a", { href: `attempts/${id}`, textContent: "Open it" }));
    const onclick = () =>
      sendFields("PATCH", `api/uploads/${id}`, fields).then(
        (accepted) => accepted && reloadWith(outcomes.filter((outcome) => outcome.id !== id), readFields(form)),
        (error) => showMessage(errorMessage, error.message),
      );
    if (can_update) item.append(" ", createElement("button", { type: "button", textContent: "Use the new details", onclick }));
    return item;
  });
  outcomeList.replaceChildren(...items);
  outcomeList.hidden = !items.length;
}

/** Reload the page so that its lists are current, keeping the outcomes and the form's `values`. */
function reloadWith(outcomes, values) {
  sessionStorage.setItem(OUTCOME_KEY, JSON.stringify({ outcomes, values }));
  location.reload();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  // Read once: the user may type the next operator's name while this batch is being sent.
  const [files, typedFields] = [[...fileInput.files], readFields(form)];
  const isFormUnchanged = () =>
    JSON.stringify(readFields(form)) === JSON.stringify(typedFields) && fileInput.files[0] === files[0];
  showMessage(errorMessage);
  showOutcomes([]);
  button.disabled = true;
  try {
    const fields = await sendFields("POST", "api/uploads/check", typedFields);
    if (!fields) return;
    const [urls, outcomes] = await uploadBatch(files, fields);
    button.disabled = false;
    if (!outcomes.length && isFormUnchanged()) return location.assign(urls.length === 1 ? urls[0] : "./");
    const added = `${urls.length} of ${files.length} added, for ${fields.same_as ?? fields.surgeon}.`;
    if (urls.length) outcomes.push({ message: added });
    // A reload would lose files that the user has chosen for the next batch.
    if (urls.length && fileInput.files[0] === files[0]) reloadWith(outcomes, readFields(form));
    else showOutcomes(outcomes);
  } catch (error) {
    showMessage(errorMessage, error.message);
  } finally {
    button.disabled = false;
  }
});

/** Return the files under a dropped FileSystemEntry. In a directory, only videos count. */
async function listFiles(entry, isInDirectory = false) {
  if (entry.isFile) {
    const isVideo = !entry.name.startsWith(".") && videoSuffixes.some((s) => entry.name.toLowerCase().endsWith(s));
    return isInDirectory && !isVideo ? [] : [await new Promise((...callbacks) => entry.file(...callbacks))];
  }
  const [reader, children] = [entry.createReader(), []];
  const readBatch = () => new Promise((...callbacks) => reader.readEntries(...callbacks));
  for (let batch; (batch = await readBatch()).length; ) children.push(...batch);
  children.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
  return (await Promise.all(children.map((child) => listFiles(child, true)))).flat();
}

async function selectDroppedItems(items) {
  const lists = [...items]
    .filter((item) => item.kind === "file")
    .map((item) => (item.webkitGetAsEntry()?.isDirectory ? listFiles(item.webkitGetAsEntry()) : [item.getAsFile()]));
  const files = (await Promise.all(lists)).flat();
  showMessage(errorMessage, lists.length && !files.length ? "There are no videos in that folder." : "");
  if (files.length) selectFiles(files);
}

fileInput.addEventListener("change", showSelection);
// The whole page is the drop target; otherwise a drop outside the form would navigate to the video.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    form.classList.toggle("dragging", type === "dragover");
    if (type === "drop") selectDroppedItems(event.dataTransfer.items);
  });
}
addEventListener("beforeunload", (event) => button.disabled && event.preventDefault());

const now = new Date();
form.elements.date.valueAsNumber = Date.UTC(now.getFullYear(), now.getMonth(), now.getDate());
const { outcomes = [], values = {} } = JSON.parse(sessionStorage.getItem(OUTCOME_KEY)) ?? {};
sessionStorage.removeItem(OUTCOME_KEY);
for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
showOutcomes(outcomes);
