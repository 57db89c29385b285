// What every page does: the theme switch, local times, and charts.
import { drawWhenSeen, redrawAll } from "./charts.js";

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function enliven(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    time.textContent = clock.format(new Date(time.dateTime));
  }
  root.querySelectorAll(".chart[data-figure]").forEach(drawWhenSeen);
}

const themes = document.getElementById("theme");
themes.value = document.documentElement.dataset.theme;
themes.addEventListener("change", () => {
  document.documentElement.dataset.theme = themes.value;
  localStorage.setItem("theme", themes.value);
  redrawAll();
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redrawAll);

enliven(document);
