// Syntax colour. Prism is loaded when a language is first needed, and only its tokens are used, never its markup.
import { useResource } from "./hooks.js";

// Its patterns can take time by the square of a text's length, so anything longer stays plain.
const MOST_LINE_CHARS = 1000;
const MOST_CHARS = 30_000;

// Each language's file endings or names, and the grammars that it builds on.
const LANGUAGES = {
  bash: ["sh bash zsh"],
  c: ["c h", "clike"],
  cpp: ["cc cpp cxx hh hpp", "clike c"],
  csharp: ["cs", "clike"],
  css: ["css"],
  docker: ["dockerfile containerfile"],
  go: ["go", "clike"],
  hcl: ["hcl tf"],
  java: ["java", "clike"],
  javascript: ["js mjs cjs", "clike"],
  json: ["json jsonc"],
  jsx: ["jsx", "markup clike javascript"],
  kotlin: ["kt kts", "clike"],
  makefile: ["makefile mk"],
  markdown: ["md markdown", "markup"],
  markup: ["html htm xml svg vue svelte"],
  php: ["php", "markup markup-templating"],
  python: ["py pyi"],
  ruby: ["rb rake gemfile", "clike"],
  rust: ["rs"],
  scss: ["scss", "css"],
  sql: ["sql"],
  swift: ["swift"],
  toml: ["toml"],
  tsx: ["tsx", "markup clike javascript jsx typescript"],
  typescript: ["ts mts cts", "clike javascript"],
  yaml: ["yaml yml"],
};
const COLOURS = new Map(
  Object.entries({
    comment: "comment prolog doctype blockquote",
    keyword: "keyword atrule important instruction directive",
    string: "string char regex attr-value url code-snippet string-literal template-string",
    literal: "number boolean constant builtin property attr-name variable symbol",
    name: "function class-name tag selector title decorator annotation",
  }).flatMap(([colour, types]) => types.split(" ").map((type) => [type, colour])),
);

const painters = new Map();

/** A function from lines to each one's ranges of [from, to, colour]. There is none until the file's language has loaded. */
export function usePainter(path) {
  const ending = path.toLowerCase().split(/[./]/).pop();
  const name = Object.keys(LANGUAGES).find((one) => LANGUAGES[one][0].split(" ").includes(ending));
  useResource(async () => name && !painters.has(name) && load(name), [name]);
  return painters.get(name);
}

async function load(name) {
  globalThis.Prism ??= { manual: true }; // or it would search the page for code
  for (const part of ["core", ...(LANGUAGES[name][1]?.split(" ") ?? []), name]) await import(`../vendor/prism/${part}.js`);
  if (!painters.has(name)) painters.set(name, (lines) => batchesOf(lines).flatMap((batch) => paint(batch, Prism.languages[name])));
}

function batchesOf(lines) {
  const batches = [[]];
  let chars = 0;
  for (const line of lines.map((text) => (text.length > MOST_LINE_CHARS ? "" : text))) {
    if ((chars += line.length + 1) > MOST_CHARS) {
      batches.push([]);
      chars = line.length;
    }
    batches.at(-1).push(line);
  }
  return batches.filter((batch) => batch.length);
}

function paint(lines, grammar) {
  const ranges = [[]];
  let at = 0;
  const walk = (token, colour) => {
    if (Array.isArray(token)) return token.forEach((inner) => walk(inner, colour));
    if (typeof token !== "string") {
      const own = [token.type, token.alias].flat().find((type) => COLOURS.has(type));
      return walk(token.content, token.type === "interpolation" ? null : (COLOURS.get(own) ?? colour));
    }
    token.split("\n").forEach((text, index) => {
      if (index) [ranges[ranges.length], at] = [[], 0];
      if (colour) ranges.at(-1).push([at, at + text.length, colour]);
      at += text.length;
    });
  };
  walk(Prism.tokenize(lines.join("\n"), grammar), null);
  return ranges;
}
