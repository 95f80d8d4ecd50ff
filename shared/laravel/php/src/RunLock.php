<?php

declare(strict_types=1);

namespace LambdaJobs;

/** The sole right to run one job. The cache holds it for all servers, and a file lock shows whether a holder on this one is alive. */
final class RunLock
{
    private string $path;

    /** @var resource */
    private $file;

    public function __construct(private RunMemory $memory, private string $job)
    {
        $this->path = sys_get_temp_dir()."/lambda-jobs-$job";
    }

    /**
     * Gives null if it has taken the lock, and otherwise the holder.
     *
     * @return array{attempt: ?int, since: int, is_alive: bool}|null
     */
    public function take(?int $attempt): ?array
    {
        $this->file = fopen($this->path, 'c+e');
        if (! flock($this->file, LOCK_EX | LOCK_NB)) {
            return ['attempt' => null, 'since' => fstat($this->file)['mtime'], 'is_alive' => true];
        }
        $own = ['attempt' => $attempt, 'since' => time(), 'token' => bin2hex(random_bytes(8))];
        if ($this->memory->add("lock:$this->job", $own)) {
            fwrite($this->file, $own['token']);

            return null;
        }
        // Without a holder, it has just been freed.
        $holder = $this->memory->get("lock:$this->job") ?? $own;
        $diedHere = stream_get_contents($this->file) === $holder['token'];
        if (! $diedHere) {
            @unlink($this->path);
        }

        return $holder + ['is_alive' => ! $diedHere && self::mayRunOn($holder['since'])];
    }

    public function free(): void
    {
        $this->memory->forget("lock:$this->job");
        @unlink($this->path);
    }

    /** Whether a run that began then, and cannot be seen from here, may still be going. */
    public static function mayRunOn(int $since): bool
    {
        return time() - $since < (int) config('lambda-jobs.max_seconds');
    }
}
