const STATUS_FOR = {
  roles: ({ messages }) => messages.some(({ role }, index) => role === messages[index - 1]?.role) && 400,
  signature: ({ messages }) =>
    messages.some((message) => message.reasoning_details?.some(({ signature }) => signature !== messages[0].content)) &&
    400,
  image: (body) => JSON.stringify(body).includes("image_url") && 500,
  filter: ({ messages }) => messages.some(({ content }) => content === "Rude.") && 400,
};

/** A provider in memory that is strict in one way. Conversations in the fixture of that name got stuck on it. */
export const strictFetch = (way: string) => async (_: string, init: RequestInit) => {
  const body = await new Response(init.body).json();
  const status = STATUS_FOR[way](body);
  if (status) return Response.json({ error: { message: "No." } }, { status });
  const content = body.messages.at(-1).content === "Say it" ? "Rude." : "Fine.";
  const details = [{ type: "reasoning.text", text: "Hm.", signature: body.messages[0].content }];
  return Response.json({ choices: [{ message: { content, reasoning_details: details }, finish_reason: "stop" }] });
};
