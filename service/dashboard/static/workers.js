// Reads the page again every few seconds, unless that would take the keyboard's place or a selection away.
import { enliven } from "./page.js";
import { request } from "./requests.js";

const fleet = document.getElementById("fleet");

async function refresh() {
  if (document.hidden || fleet.contains(document.activeElement) || !getSelection().isCollapsed) return;
  const page = new DOMParser().parseFromString(await (await request("/workers")).text(), "text/html");
  fleet.replaceChildren(...page.getElementById("fleet").childNodes);
  enliven(fleet);
  fleet.classList.remove("stale");
}

setInterval(() => refresh().catch(() => fleet.classList.add("stale")), 3000);
