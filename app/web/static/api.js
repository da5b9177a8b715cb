// Calls to the service that change something.

export class Refusal extends Error {
  // `problems` is a list of {loc, msg}, whichever shape the service refused in.
  constructor(detail) {
    const problems = Array.isArray(detail) ? detail : [{ loc: [], msg: detail }];
    super(problems.map(({ msg }) => msg).join("; "));
    this.problems = problems;
  }
}

export async function post(url, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal("The service cannot be reached.");
  });
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Refusal(reply.detail ?? `The service answered ${response.status}.`);
  return reply;
}

// With this header, a missing token brings a redirect to the sign-in page.
export const fetchPage = (url) => fetch(url, { headers: { Accept: "text/html" } });
