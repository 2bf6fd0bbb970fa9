/** What `playground` takes. Anyone can read it in the page, so it holds no secret. */
export interface PlaygroundOptions {
  /** The path that `createApp` is mounted at, on the page's origin. Default: that of the app which has the page's route. */
  api?: string;
  /** The header that the token goes in, as it is. Default: `Authorization`, as a bearer token. */
  header?: string;
  /** Messages that an empty conversation offers. */
  suggestions?: readonly { label: string; content: string }[];
  /** A line under the message box. */
  notice?: string;
}
