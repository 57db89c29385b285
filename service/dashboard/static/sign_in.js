// A browser keeps a strict cookie from a link on another site, such as a chat's. From here it sends it.
const next = document.querySelector("[name=next]");
next.value += location.hash;
if (new URLSearchParams(location.search).has("next")) {
  const answer = await fetch(next.value, { redirect: "manual", headers: { Accept: "text/html" } });
  if (answer.type !== "opaqueredirect" && answer.status !== 401) location.replace(next.value);
}
