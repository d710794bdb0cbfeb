// The HTTP API. The token lives in this tab's session storage, which no other origin can read.

export const session = {
  // The name and role of whoever is signed in.
  token: null,
  get secret() {
    return sessionStorage.getItem("token");
  },
  begin(secret) {
    sessionStorage.setItem("token", secret);
  },
  // Loading the page again also drops whatever it had shown.
  end() {
    sessionStorage.removeItem("token");
    location.reload();
  },
};

async function call(path, options) {
  const headers = { authorization: `Bearer ${session.secret}`, "content-type": "application/json" };
  const response = await fetch(`api/v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.status === 401 && session.token) session.end();
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const message = body?.error?.message ?? `The service answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

// Parameters that are empty are left out.
export function get(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value !== "" && value != null);
  return call(given.length ? `${path}?${new URLSearchParams(given)}` : path);
}

export function post(path, body) {
  return call(path, { method: "POST", body: JSON.stringify(body) });
}

// Starts a run, and goes to its page.
export async function start(path, body) {
  location.hash = `#/runs/${(await post(path, body)).run}`;
}

// Starts a plan, a preview or a verification, and polls it until it is done.
export async function inquire(path, body = {}) {
  const { run } = await post(path, body);
  for (let pause = 50; ; pause = Math.min(2 * pause, 1000)) {
    await new Promise((wake) => setTimeout(wake, pause));
    const answer = await get(`runs/${run}`);
    if (answer.error) throw new Error(answer.error.message);
    if (answer.done) return answer;
  }
}
