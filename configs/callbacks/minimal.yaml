# No callbacks of your choosing. A run still shows progress, keeps its best adapter and can resume.
{}
