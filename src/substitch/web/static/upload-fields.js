// Sending an upload's details. A name that resembles another is a question for the user.

import { requestJson } from "./api.js";

/** Return a form's non-empty fields. */
export const readFields = (form) => Object.fromEntries([...new FormData(form)].filter(([, value]) => value));

/** Return the JSON body of a 409 response, or null for any other error. */
export const parseConflict = (error) => (error.status === 409 ? JSON.parse(error.message) : null);

/** Ask whether `name` is one of `candidates`. Resolve to the answer's fields, or null if cancelled. */
function askAboutName({ name, candidates }) {
  const dialog = document.getElementById("similar-name");
  const buttons = candidates.map((candidate, index) =>
    Object.assign(document.createElement("button"), { value: index, textContent: `Yes, this is ${candidate}` }),
  );
  dialog.querySelector("h2").textContent = `Is ${name} already in the study?`;
  dialog.querySelector(".candidates").replaceChildren(...buttons);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      const answer = dialog.returnValue;
      resolve(answer === "different" ? { is_different: true } : answer ? { same_as: candidates[answer] } : null);
    };
  });
}

/** Send `fields`, asking about a similar name if needed. Return the accepted fields, or null if cancelled. */
export async function sendFields(method, url, fields) {
  try {
    await requestJson(method, url, fields);
    return fields;
  } catch (error) {
    const question = parseConflict(error);
    if (!question) throw error;
    const answer = await askAboutName(question);
    return answer && sendFields(method, url, { ...fields, ...answer });
  }
}
