<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Locks;
use Baton\Support\RouteLock;
use Illuminate\Http\Request;
use Illuminate\Routing\Route;

/** Route middleware: `baton:pay:{order}`, or `baton:pay:{order},5,429` to wait 5 s and then answer 429. */
final class LockRequest extends RouteLock
{
    public function __construct(private readonly Locks $locks)
    {
    }

    /** @param \Closure(Request): mixed $next */
    public function handle(
        Request $request,
        \Closure $next,
        string $pattern = '',
        ?string $wait = null,
        string $status = '409',
    ): mixed {
        $route = $request->route();
        $parameters = $route instanceof Route ? $route->originalParameters() : [];
        $name = $request->method() . ($route instanceof Route ? ' /' . ltrim($route->uri(), '/') : '');
        $rest = static fn (): mixed => $next($request);
        return $this->run($this->locks, $name, $pattern, $parameters, $wait, $status, $rest);
    }

    protected function refusal(int $status, \RuntimeException $cause): \Throwable
    {
        return BusyResponses::exception($status, $cause);
    }
}
