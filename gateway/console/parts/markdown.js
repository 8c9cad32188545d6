// Markdown as elements. Only marked's lexer is used: raw HTML stays text, and an image is a link at most.
import { html, useMemo, useRef } from "../lib/html.js";
import { Lexer, Tokenizer } from "../vendor/marked.js";
import { Code, Table } from "./basics.js";

const MOST_CHARS = 200_000;
const MOST_MS = 400;
const UNTIMED_CHARS = 2000; // too few to be slow, so a stall of the machine must not spoil them
const SAFE_SCHEMES = ["http:", "https:", "mailto:"];
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", "#39": "'", nbsp: "\u00a0" };

export function Markdown({ text }) {
  const givenUp = useRef(null); // a text that is still growing is not tried again with each chunk
  return useMemo(() => {
    const content = givenUp.current && text.startsWith(givenUp.current) ? null : parsed(text);
    if (!content) givenUp.current = text;
    return html`<div class="markdown">${content ?? html`<p class="verbatim">${text}</p>`}</div>`;
  }, [text]);
}

/** Unclosed emphasis takes marked quadratic time. It tries `space` before each block, and `escape` before each span. */
class HurriedTokenizer extends Tokenizer {
  #deadline = performance.now() + MOST_MS;

  #checkTime() {
    if (performance.now() > this.#deadline) throw new RangeError("out of time");
  }

  space(source) {
    this.#checkTime();
    return super.space(source);
  }

  escape(source) {
    this.#checkTime();
    return super.escape(source);
  }
}

function parsed(text) {
  try {
    if (text.length > MOST_CHARS) return null;
    const tokenizer = text.length > UNTIMED_CHARS ? new HurriedTokenizer() : new Tokenizer();
    return elements(Lexer.lex(text, { gfm: true, breaks: true, tokenizer }));
  } catch {
    return null; // too slow, or nested deeper than the stack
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
