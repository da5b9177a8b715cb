// Calls to the service, and the message at the foot of the page.

export const OFFLINE = "The service cannot be reached. Trying again…";
// Not the same words, or a refresh that gets through would take them away.
const UNANSWERED = "That was not answered. Trying again…";
export const RETRY_MS = 2000;
const PASSING = [502, 503, 504];

const toast = document.getElementById("toast");

export function say(text) {
  toast.textContent = text;
  if (![OFFLINE, UNANSWERED].includes(text)) setTimeout(() => unsay(text), 6000);
}

export function unsay(text) {
  if (toast.textContent === text) toast.textContent = "";
}

// Never settles, as the page is going. Its address brings back the view, or what was typed.
export function signIn() {
  location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`);
  return new Promise(() => {});
}

// Tries until the service answers, so it must be safe to send twice. A refusal is thrown.
export async function send(method, url, { body, key } = {}) {
  const headers = { "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) };
  for (;;) {
    try {
      const response = await fetch(url, { method, headers, body });
      const text = await response.text();
      if (!PASSING.includes(response.status)) return await accept(url, response, text);
    } catch (error) {
      if (error instanceof Refusal) throw error;
    }
    say(UNANSWERED);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

class Refusal extends Error {
  constructor(status, detail = `The service answered ${status}.`) {
    const text = Array.isArray(detail) ? detail.map(({ msg }) => msg).join("; ") : detail;
    super(text[0].toUpperCase() + text.slice(1));
    this.status = status;
  }
}

function accept(url, response, text) {
  unsay(UNANSWERED);
  if (response.status === 401 && url !== "/login") return signIn();
  const isJson = text && response.headers.get("Content-Type") === "application/json";
  const reply = isJson ? JSON.parse(text) : {};
  if (!response.ok) throw new Refusal(response.status, reply.detail);
  return reply;
}

// With this header, a missing token brings a redirect to the sign-in page.
export const fetchPage = (url) => fetch(url, { headers: { Accept: "text/html" } });

// Null if the service cannot give it now.
export async function readPage(url) {
  try {
    const response = await fetchPage(url);
    if (response.redirected) return signIn();
    if (response.status >= 500) return null;
    return new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return null;
  }
}

// Some browsers keep a page alive for Back, whatever its headers say.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  document.body.style.visibility = "hidden";
  location.reload();
});

document.getElementById("sign-out")?.addEventListener("click", async () => {
  await send("POST", "/logout");
  location.assign("/login");
});
