for (const figure of all("[data-chart]")) new ChartView(figure);
for (const figure of all("[data-csv]")) startTable(figure);
if (form) startEpisodes();
startAddress();
restoreFocus();
if (reloadSeconds) startLive();
