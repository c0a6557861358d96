for (const button of document.querySelectorAll(".snippet button")) {
  const details = button.parentElement.querySelector("details");
  const code = details.querySelector("pre code");
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Plain HTTP and mail viewers have no clipboard, so leave the text selected.
      details.open = true;
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details[data-print]:not([open])");
  folded.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});
