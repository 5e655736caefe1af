// File names can identify patients, so the server knows files by number only. The tab that sent
// them keeps their names, to show beside the reason why one was skipped.

const KEY = "ctqa-file-names";

/** The names in a zip's directory, in order. Empty for other files, and for zips past 4 GiB. */
async function zipEntries(file) {
  if (!/\.zip$/i.test(file.name)) return [];
  const view = async (...range) => new DataView(await file.slice(...range).arrayBuffer());
  const tail = await view(-66000);
  let end = tail.byteLength - 22;
  while (end >= 0 && tail.getUint32(end, true) !== 0x06054b50) end--;
  if (end < 0) return [];
  const start = tail.getUint32(end + 16, true);
  const directory = await view(start, start + tail.getUint32(end + 12, true));
  const names = [];
  for (let at = 0; at + 46 <= directory.byteLength && directory.getUint32(at, true) === 0x02014b50; ) {
    const [name, extra, comment] = [28, 30, 32].map((field) => directory.getUint16(at + field, true));
    names.push(new TextDecoder().decode(directory.buffer.slice(at + 46, at + 46 + name)));
    at += 46 + name + extra + comment;
  }
  return names;
}

export async function rememberNames(upload, items) {
  try {
    const files = await Promise.all(items.map(async ({ file, path }) => [path, await zipEntries(file)]));
    sessionStorage.setItem(KEY, JSON.stringify({ upload, files }));
  } catch {
    // Too many names for the browser to keep. The page then shows the files' numbers.
  }
}

const { upload, files } = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
for (const item of document.querySelectorAll(`[data-upload="${upload}"] [data-file]`)) {
  const [path, entries] = files[item.dataset.file - 1] ?? [];
  const entry = entries?.[item.dataset.entry - 1];
  if (path && (entry || !item.dataset.entry)) item.textContent = entry ? `${path}/${entry}` : path;
}
