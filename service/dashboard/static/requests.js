/** A response that succeeded. Otherwise throws an Error that says why, in the service's words if it answered. */
export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("the service cannot be reached; try again");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the service answered ${response.status}`);
}

/** Fills `element` with HTML that the service rendered. */
export async function fill(element, url, options) {
  element.innerHTML = await (await request(url, options)).text();
}
