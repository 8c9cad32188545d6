// The browser's notifications, for a question that opens and a task that ends out of sight.
import { get, path, taskRoute } from "./api.js";
import { excerpt, revealed, titleOf } from "./format.js";
import { useEffect, useRef } from "./html.js";
import { askedInWords, askerOf, wishOf } from "./questions.js";
import { go, sessionLink } from "./router.js";
import { unlessBlocked } from "./storage.js";

const KEY = `notifications ${location.pathname}`;
const MOST_AT_ONCE = 3;
const ENDINGS = { completed: "A task has completed", failed: "A task has failed", cancelled: "A task was cancelled" };

const aboutQuestions = new Map();

export const canNotify = isSecureContext && "Notification" in window;
export const notifies = () => canNotify && Notification.permission === "granted" && unlessBlocked(() => localStorage.getItem(KEY)) === "on";
export const stopNotifying = () => unlessBlocked(() => localStorage.removeItem(KEY));

/** Throws an error that says why it cannot. */
export async function startNotifying() {
  if ((await Notification.requestPermission()) !== "granted") {
    throw new Error("The browser has not allowed notifications. Allow them in its settings for this site, then try again.");
  }
  try {
    show("Notifications are on", "You will be told when a question opens or a task ends.", "on", "#/inbox");
    localStorage.setItem(KEY, "on");
  } catch {
    throw new Error("This browser does not let the console notify you. The tab's title still counts the open questions.");
  }
}

/** Tells of what is new in each state of the inbox, after the first. */
export function useNotifications({ pushed, isReader }) {
  const last = useRef();
  useEffect(() => {
    const before = last.current;
    last.current = pushed;
    for (const [id, notification] of aboutQuestions) {
      if (pushed?.questions.includes(id)) continue;
      notification.close();
      aboutQuestions.delete(id);
    }
    if (!before || !isReader || !notifies()) return;
    const opened = pushed.questions.filter((id) => !before.questions.includes(id));
    const ended = pushed.ended.filter((task) => !before.ended.some(({ id }) => id === task.id));
    // What cannot be read just now is not worth a second try, as the inbox has it.
    Promise.allSettled([...opened.slice(0, MOST_AT_ONCE).map(tellOfQuestion), ...ended.slice(0, MOST_AT_ONCE).map(tellOfEnd)]);
  }, [pushed]);
}

const isInView = (...links) => !document.hidden && document.hasFocus() && links.includes(location.hash.split("?")[0] || "#/inbox");

async function tellOfQuestion(id) {
  const question = await get(path`questions/${id}`);
  if (question.state !== "open" || isInView("#/inbox", sessionLink(question.session))) return;
  aboutQuestions.set(id, show(`${askerOf(question)} ${wishOf(question)}`, askedInWords(question), `question ${id}`, "#/inbox"));
}

async function tellOfEnd({ id, session, state }) {
  if (isInView(sessionLink(session))) return;
  const [{ origin, steering }, about] = await Promise.all([get(taskRoute(id)), get(path`sessions/${session}`)]);
  const isPartOfAnother = (origin && origin.tool !== "continue_as") || steering?.delivery === "joined";
  if (!isPartOfAnother) show(ENDINGS[state], revealed(titleOf(about)), `session ${session}`, sessionLink(session));
}

function show(title, body, tag, link) {
  const notification = new Notification(title, { body: excerpt(body, 200), tag: `${location.pathname} ${tag}`, renotify: true });
  notification.onclick = () => {
    window.focus();
    go(link);
    notification.close();
  };
  return notification;
}
