// Follows a growing transcript, unless the visitor has scrolled up to read.
const BOTTOM_MARGIN_PIXELS = 40;
let isFollowing = true;
let previousScrollY = 0;

window.scrollToLatestTurn = () => {
  isFollowing = true;
  scrollTo(0, document.documentElement.scrollHeight);
};

addEventListener("scroll", () => {
  const isAtBottom = scrollY + innerHeight >= document.documentElement.scrollHeight - BOTTOM_MARGIN_PIXELS;
  isFollowing = isAtBottom || (isFollowing && scrollY >= previousScrollY);
  previousScrollY = scrollY;
});
// Expanding a section must not scroll it out of view.
addEventListener("click", (event) => (isFollowing &&= !event.target.closest("summary")));

new ResizeObserver(() => {
  if (isFollowing && document.querySelector(".transcript")) scrollToLatestTurn();
}).observe(document.getElementById("app"));
