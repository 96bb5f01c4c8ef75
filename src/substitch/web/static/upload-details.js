// The Details dialog. Unsaved typing survives a reload, and Cancel discards it.

import { showMessage } from "./api.js";
import { readFields, sendFields } from "./upload-fields.js";

const dialog = document.getElementById("details");
const form = dialog.querySelector("form");
const errorMessage = form.querySelector(".error");
const storageKey = `details ${form.dataset.url}`;

function discardEdits() {
  sessionStorage.removeItem(storageKey);
  form.reset();
  showMessage(errorMessage);
}

// The page reloads by itself when a job ends, which may happen while the user types.
addEventListener("pagehide", () => {
  if (!dialog.open) return;
  const values = Object.fromEntries(new FormData(form));
  sessionStorage.setItem(storageKey, JSON.stringify({ values, focused: document.activeElement.name }));
});
dialog.addEventListener("close", discardEdits);

form.addEventListener("submit", async (event) => {
  if (event.submitter?.formMethod === "dialog") return;
  event.preventDefault();
  try {
    if (!(await sendFields("PUT", form.dataset.url, readFields(form)))) return;
    sessionStorage.removeItem(storageKey);
    dialog.close();
    location.reload();
  } catch (error) {
    showMessage(errorMessage, error.message);
  }
});

const unsaved = JSON.parse(sessionStorage.getItem(storageKey));
sessionStorage.removeItem(storageKey);
if (unsaved) {
  for (const [name, value] of Object.entries(unsaved.values)) form.elements[name].value = value;
  dialog.showModal();
  form.elements[unsaved.focused]?.focus();
}
