// Who would get a message to a session, and whether the signed-in caller may send one.

export const isWritable = ({ caller, state, closed_reason }, me) => caller === me.name && (state !== "closed" || closed_reason === "expired");

/** The skill that a message would use, and what the delegates with that skill take beside text. */
export function recipientOf(session, delegates, wanted = session.skill) {
  const able = delegates.filter(({ name }) => !session.delegate || name === session.delegate);
  const skills = [...new Set(able.flatMap((delegate) => delegate.skills))];
  const skill = skills.includes(wanted) ? wanted : (skills[0] ?? session.skill);
  const skilled = able.filter((delegate) => delegate.skills.includes(skill));
  return {
    skills,
    skill,
    isUnserved: able.length > 0 && !skill,
    takes: (extra) => skilled.some((delegate) => delegate.takes[skill].includes(extra)),
    offered: skilled.length === 1 ? skilled[0].options : [],
  };
}
