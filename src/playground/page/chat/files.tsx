// A message's files and sources. Nothing is fetched from another origin.
import type { VNode } from "preact";
import { useContext, useEffect } from "preact/hooks";
import { type Attachment, type Chat, createFileUrl, type Source } from "turnlog/client";
import { ExternalLink, Icon, Problem } from "../controls.tsx";
import { download } from "../document.ts";
import { formatFile } from "../format.ts";
import { useAttempt, useLoaded } from "../hooks.ts";
import { FileNotes } from "./omissions.ts";

/** The types that every browser can draw. */
const IMAGE = /^image\/(png|jpeg|gif|webp|avif|svg\+xml)\b/;
const WEB = /^https?:\/\//i;

type Props = { chat: Chat; file: Attachment };

export function Files({
  chat,
  message,
}: {
  chat: Chat;
  message: { id: string; attachments?: Attachment[] };
}): VNode | null {
  const files = message.attachments;
  if (!files?.length) return null;
  return (
    <ul class="files">
      {files.map((file, index) => (
        <li key={`${index} ${file.url}`}>
          <OneFile chat={chat} file={file} />
          <FileNote file={file} messageId={message.id} index={index} />
        </li>
      ))}
    </ul>
  );
}

function FileNote({ file, messageId, index }: { file: Attachment; messageId: string; index: number }): VNode | null {
  const omission = useContext(FileNotes)(messageId, index);
  if (file.forModel === false) return <p class="file-note">Not sent to the model</p>;
  return omission ? <p class="file-note omitted">{omission}</p> : null;
}

function OneFile({ chat, file }: Props): VNode {
  const { url, name } = file;
  const isImage = IMAGE.test(file.mediaType);
  if (WEB.test(url)) {
    return (
      <ExternalLink class="file" href={url}>
        <Icon name="file" /> <span>{name ?? url}</span>
      </ExternalLink>
    );
  }
  if (url.startsWith("data:"))
    return isImage ? <img src={url} alt={name ?? "Image"} /> : <span class="file">{formatFile(file)}</span>;
  return isImage ? <Picture chat={chat} file={file} /> : <Download chat={chat} file={file} />;
}

function Picture({ chat, file }: Props): VNode {
  const { value: url, problem, reload } = useLoaded(() => chat.readFile(file).then(createFileUrl), []);
  useEffect(() => () => url && URL.revokeObjectURL(url), [url]);
  const name = file.name ?? "Image";
  if (problem) return <Problem text={`${name}: ${problem}`} onRetry={reload} />;
  if (!url) return <span class="file">{name}</span>;
  // An SVG has a `data:` URL, which a link can save but cannot open.
  const action = url.startsWith("data:") ? { download: file.name ?? "image.svg" } : { target: "_blank" };
  return (
    <a href={url} rel="noopener noreferrer" {...action}>
      <img src={url} alt={name} />
    </a>
  );
}

function Download({ chat, file }: Props): VNode {
  const [failure, attempt] = useAttempt();
  const save = (): unknown => attempt(() => chat.readFile(file).then((blob) => download(blob, file.name ?? "file")));
  return (
    <>
      <button type="button" class="file" title="Download" onClick={save}>
        <Icon name="file" /> <span>{formatFile(file)}</span>
      </button>
      <Problem {...failure} />
    </>
  );
}

export function Sources({ sources }: { sources: Source[] | undefined }): VNode | null {
  if (!sources?.length) return null;
  return (
    <ol class="sources" aria-label="Sources">
      {sources.map(({ url = "", title, id }, index) => (
        <li key={index}>
          {WEB.test(url) ? (
            <ExternalLink href={url}>
              {title ?? url} {title && <small>{URL.parse(url)?.hostname}</small>}
            </ExternalLink>
          ) : (
            (title ?? id)
          )}
        </li>
      ))}
    </ol>
  );
}
