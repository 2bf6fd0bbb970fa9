// Detects from a provider's error text that it rejected the request's tools, and writes a message that is safe to show.

/** A tool as it was sent. A tool that the provider runs itself may have no name. */
export interface SentTool {
  name?: string;
  type?: string;
}

// These patterns are matched against JSON text, in which quotation marks may be escaped.
const TOO_MANY = [
  // OpenAI, Azure and Groq, and servers that validate with pydantic.
  /\btools\W{1,8}(?:msg\W+)?(?:array too long|maximum number of items|list should have at most)/i,
  /is too long - 'tools'/,
  // xAI, Gemini, Anthropic and gateways.
  /maximum tools limit|too many (?:tools|functions)|available_tools_limit_exceeded/i,
  /(?:at most|more than|maximum(?: of)?|up to|limit of) \d+ (?:tools|function)/i,
  /number of (?:tools|functions)\b.{0,40}(?:exceed|\bis \d)/i,
];
const LIMIT = /(?:max(?:imum)?|limit|at most|more than|up to)\b[a-z :(]{0,40}(\d+)/i;
const NO_TOOLS = /(?:does not|doesn't|found that) support (?:tool|function call)|enable-auto-tool-choice/i;
const BAD_TOOL = [
  /\btools(?:\[\d|\.\d|",\d)|function_declarations|"param":"tools"/,
  /(?:invalid|unsupported) (?:json )?schema for (?:function|tool)|function name was|too many strict tools/i,
  /tool names must be unique|duplicate (?:function|tool) (?:declaration|definition|name)|tool_name_conflict/i,
];
/**
 * Matches an error about a message. Calls in the history also have names and arguments, but a history can be repaired.
 */
const MENTIONS_MESSAGE = /\b(?:messages|input|contents)(?:\[\d|\.\d|",\d)/;

/**
 * The message for the developer, if the provider rejected the tools. It quotes only numbers and the names in `tools`.
 */
export function toolMistakeIn(errorText: string, tools: readonly SentTool[]): string | undefined {
  if (tools.length === 0 || MENTIONS_MESSAGE.test(errorText)) return undefined;
  const sent = `The request has ${tools.length} ${tools.length === 1 ? "tool" : "tools"}`;
  if (TOO_MANY.some((pattern) => pattern.test(errorText))) {
    const limit = Number(LIMIT.exec(errorText)?.[1]);
    const takes =
      limit < tools.length ? `and the model provider takes at most ${limit}` : "more than the model provider takes";
    return `${sent}, ${takes}. Give the agent fewer tools, or defer some with turnlog/search.`;
  }
  if (NO_TOOLS.test(errorText)) return `${sent}, and this model takes none. Choose a model that can call tools.`;
  if (!BAD_TOOL.some((pattern) => pattern.test(errorText))) return undefined;
  const name = refusedTool(errorText, tools)?.name;
  return name
    ? `The model provider rejected the tool ${JSON.stringify(name)}. Check its name, description and schema.`
    : "The model provider rejected the request's tools. Check their names, descriptions and schemas.";
}

/** Finds the rejected tool, which the provider identifies by its name or its index. */
function refusedTool(errorText: string, tools: readonly SentTool[]): SentTool | undefined {
  const name = /(?:schema for (?:function|tool)|name was|declaration found:)[ '"`\\]+([\w-]+)/i.exec(errorText)?.[1];
  const named = name && tools.find((tool) => tool.name === name);
  if (named) return named;
  // Gemini's `tools[0]` lists all the functions, and its indexes skip the tools that Gemini runs itself.
  if (errorText.includes("function_declarations")) {
    const index = /function_declarations\[(\d+)/.exec(errorText)?.[1];
    return tools.filter(({ type }) => type !== "provider")[Number(index)];
  }
  return tools[Number(/\btools(?:\[|\.|",)(\d+)/.exec(errorText)?.[1])];
}
