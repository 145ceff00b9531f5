<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Locks;
use Baton\Support\BadRequest;
use Baton\Support\Config;
use Baton\Support\RequestValues;
use Baton\Support\RouteLock;
use Illuminate\Contracts\Auth\Authenticatable;
use Illuminate\Http\Request;
use Illuminate\Routing\Route;
use Symfony\Component\HttpKernel\Exception\HttpException;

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
        $values = new RequestValues(
            $route instanceof Route ? $route->originalParameters() : [],
            static fn (): mixed => self::idOf($request->user()),
            static fn (): array => [Config::asArray($request->input()), $request->query->all()],
        );
        $name = $request->method() . ($route instanceof Route ? ' /' . ltrim($route->uri(), '/') : '');
        $rest = static fn (): mixed => $next($request);
        return $this->run($this->locks, $name, $pattern, $values, $wait, $status, $rest);
    }

    protected function refusal(int $status, \RuntimeException $cause): \Throwable
    {
        return BusyResponses::exception($status, $cause);
    }

    protected function rejection(BadRequest $bad): \Throwable
    {
        return new HttpException((int) $bad->getCode(), $bad->getMessage());
    }

    private static function idOf(mixed $user): mixed
    {
        return $user instanceof Authenticatable ? $user->getAuthIdentifier() : $user;
    }
}
