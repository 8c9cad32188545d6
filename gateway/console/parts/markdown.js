// Markdown as elements. Only marked's lexer is used: raw HTML stays text, and an image is a link at most.
import { html, useMemo } from "../lib/html.js";
import { Lexer } from "../vendor/marked.js";
import { Code, Table } from "./basics.js";

const MOST_CHARS = 200_000;
const SAFE_SCHEMES = ["http:", "https:", "mailto:"];
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", "#39": "'", nbsp: "\u00a0" };

export function Markdown({ text }) {
  return useMemo(() => html`<div class="markdown">${parsed(text) ?? html`<p class="verbatim">${text}</p>`}</div>`, [text]);
}

function parsed(text) {
  try {
    return text.length > MOST_CHARS ? null : elements(Lexer.lex(text, { gfm: true, breaks: true }));
  } catch {
    return null; // nested deeper than the stack
  }
}

const elements = (tokens) => tokens.map(element);
const unescaped = (text) => text.replace(/&(amp|lt|gt|quot|apos|#39|nbsp);/g, (_, name) => ENTITIES[name]);

function element(token) {
  const inner = token.tokens && elements(token.tokens);
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "text":
      return inner ?? unescaped(token.text);
    case "escape":
      return token.text;
    case "paragraph":
      return html`<p>${inner}</p>`;
    case "heading":
      return html`<p class="heading level-${token.depth}" role="heading" aria-level="2">${inner}</p>`;
    case "strong":
    case "em":
    case "del":
    case "blockquote":
    case "br":
    case "hr":
      return html`<${token.type}>${inner}<//>`;
    case "codespan":
      return html`<code>${token.text}</code>`;
    case "code":
      return html`<${Code} value=${token.text} />`;
    case "list":
      return html`<${token.ordered ? "ol" : "ul"} start=${token.ordered ? token.start : null}>${elements(token.items)}<//>`;
    case "list_item":
      return html`<li>${inner}</li>`;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table": {
      const cells = (row) => row.map((cell) => elements(cell.tokens));
      return html`<${Table} label="Table" columns=${cells(token.header)} rows=${token.rows.map(cells)} />`;
    }
    case "link":
      return link(token.href, inner);
    case "image":
      return link(token.href, `[image: ${token.text || "no description"}]`);
    default:
      return token.block ? html`<p class="verbatim">${token.raw.trimEnd()}</p>` : token.raw;
  }
}

function link(target, label) {
  let url;
  try {
    url = new URL(unescaped(target));
  } catch {
    return label; // a relative link would lead into the gateway
  }
  if (!SAFE_SCHEMES.includes(url.protocol) || url.origin === location.origin) return label;
  return html`<a href=${url.href} title=${url.href} target="_blank" rel="noopener noreferrer">${label}</a>`;
}
