<?php

declare(strict_types=1);

namespace LambdaJobs;

/** The sole right to run one job. A file lock shows exactly whether a holder on this server is alive. */
final class RunLock
{
    /** @var resource|null */
    private $file = null;

    public function __construct(private RunMemory $memory, private string $job)
    {
    }

    /**
     * Gives null if it has taken the lock, and otherwise the holder.
     *
     * @return array{attempt: ?int, since: int, host: string, file: string, is_alive: bool}|null
     */
    public function take(?int $attempt): ?array
    {
        $this->file ??= tmpfile();
        flock($this->file, LOCK_EX);
        $path = stream_get_meta_data($this->file)['uri'];
        $own = ['attempt' => $attempt, 'since' => time(), 'host' => (string) gethostname(), 'file' => $path];
        if ($this->memory->add("lock:$this->job", $own)) {
            return null;
        }
        $holder = $this->memory->get("lock:$this->job");

        // Without a holder, it has just been freed.
        return $holder === null ? $own + ['is_alive' => true] : $holder + ['is_alive' => $this->isAlive($holder)];
    }

    public function free(): void
    {
        $this->memory->forget("lock:$this->job");
    }

    /** @param array{since: int, host: string, file: string} $holder */
    private function isAlive(array $holder): bool
    {
        // Another container may have this host's name, and not its files.
        $file = $holder['host'] === gethostname() ? @fopen($holder['file'], 'r') : false;

        return $file ? ! flock($file, LOCK_SH | LOCK_NB) : time() - $holder['since'] < (int) config('lambda-jobs.max_seconds');
    }
}
