// A worker's timer is not slowed in a hidden tab, where a lost daemon must still be noticed.
setInterval(() => postMessage(0), 500);
