// What every page needs: local times, the current page's link, and asking before a deletion.

for (const time of document.querySelectorAll("time[datetime]")) {
  time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

const section = (path) => path.split("/")[1] || "protocols";
for (const link of document.querySelectorAll(".site-header a:not(.brand)")) {
  if (section(link.pathname) === section(location.pathname)) link.setAttribute("aria-current", "page");
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
