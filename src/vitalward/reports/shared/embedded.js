// The data that a self-contained page carries.

export async function embedded(index) {
  const text = document.querySelectorAll('script[type="application/gzip"]')[index].textContent;
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
}
