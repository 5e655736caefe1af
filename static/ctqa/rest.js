// Calls to the REST interface, signed in by the page's session.

export class Refusal extends Error {}

const flatten = (errors) => (typeof errors === "string" ? [errors] : Object.values(errors).flatMap(flatten));

/** Resolves to the reply. Throws a Refusal if trying again cannot help, and an Error if it may. */
export async function call(method, url, body) {
  const headers = { "X-CSRFToken": document.querySelector("[name=csrfmiddlewaretoken]").value };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(url, { method, headers, body }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const reply = await response.json().catch(() => null);
  if (response.ok) return reply;
  if (response.status === 401) throw new Refusal("You are signed out. Reload the page and sign in.");
  const cause = reply ? flatten(reply).join(" ") : `The server answered ${response.status}.`;
  throw response.status < 500 && response.status !== 429 ? new Refusal(cause) : new Error(cause);
}

/** Has a form post the [url, body] that `request` gives, and then move on or show the refusal. */
export function submit(form, request) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    form.inert = true;
    try {
      await call("POST", ...request(event.submitter));
      if (form.dataset.next) location.assign(form.dataset.next);
      else location.reload();
    } catch (error) {
      Object.assign(form.querySelector("[role=alert]"), { hidden: false, textContent: error.message });
      form.inert = false;
    }
  });
}
