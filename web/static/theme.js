// Light or dark: the system's choice, until the reader makes one.

const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

/** @param {string} theme */
function apply(theme) {
  root.dataset.theme = theme;
  dispatchEvent(new Event("themechange"));
}

/** Storage can be switched off, and then the choice lasts as long as the page. @param {(storage: Storage) => string | null | void} use */
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

export function startTheme() {
  const follow = () => apply(stored((storage) => storage.getItem("theme")) ?? (system.matches ? "dark" : "light"));
  system.addEventListener("change", follow);
  follow();
}

export function toggleTheme() {
  const theme = root.dataset.theme === "dark" ? "light" : "dark";
  stored((storage) => storage.setItem("theme", theme));
  apply(theme);
}
