// Tells from a provider's words whether it refused the request's tools, and explains that in our own words.

/** A tool as it was sent. One that the provider runs itself may have no name. */
export interface SentTool {
  name?: string;
  type?: string;
}

// The words are JSON text, so a quotation mark in them may be escaped.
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
/** A call in the history has a name and arguments too, and the history can be mended. */
const NAMES_MESSAGE = /\b(?:messages|input|contents)(?:\[\d|\.\d|",\d)/;

/** What to tell the developer, if the provider refused the tools. Only counts and the names in `tools` are repeated. */
export function toolMistakeIn(words: string, tools: readonly SentTool[]): string | undefined {
  if (tools.length === 0 || NAMES_MESSAGE.test(words)) return undefined;
  const sent = `The request has ${tools.length} ${tools.length === 1 ? "tool" : "tools"}`;
  if (TOO_MANY.some((pattern) => pattern.test(words))) {
    const limit = Number(LIMIT.exec(words)?.[1]);
    const takes =
      limit < tools.length ? `and the model provider takes at most ${limit}` : "more than the model provider takes";
    return `${sent}, ${takes}. Give the agent fewer tools.`;
  }
  if (NO_TOOLS.test(words)) return `${sent}, and this model takes none. Choose a model that can call tools.`;
  if (!BAD_TOOL.some((pattern) => pattern.test(words))) return undefined;
  const name = refusedTool(words, tools)?.name;
  return name
    ? `The model provider rejected the tool ${JSON.stringify(name)}. Check its name, description and schema.`
    : "The model provider rejected the request's tools. Check their names, descriptions and schemas.";
}

/** A provider points at a tool by its name or by its index. */
function refusedTool(words: string, tools: readonly SentTool[]): SentTool | undefined {
  const name = /(?:schema for (?:function|tool)|name was|declaration found:)[ '"`\\]+([\w-]+)/i.exec(words)?.[1];
  const named = name && tools.find((tool) => tool.name === name);
  if (named) return named;
  // Gemini's `tools[0]` is the list of all functions, which leaves out the tools that it runs itself.
  if (words.includes("function_declarations")) {
    const index = /function_declarations\[(\d+)/.exec(words)?.[1];
    return tools.filter(({ type }) => type !== "provider")[Number(index)];
  }
  return tools[Number(/\btools(?:\[|\.|",)(\d+)/.exec(words)?.[1])];
}
